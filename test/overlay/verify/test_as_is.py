"""`verify --as-is` on a real torch. The workflow's test has the case of a fix that is there."""

from ..repos import overlay

FIX = "dcp-empty-param-group"


def test_a_fix_that_is_missing_fails_though_no_test_shows_it(repo, own, torch_python):
    options = ("--as-is", "--quick", "--python", torch_python, "--json")
    done = repo.overlay("verify", *own, "third", *options, expect=1)
    (fix,) = done.json["fixes"]
    assert (fix["verdict"], fix["reason"]) == ("failed", "the tree lacks it")


def test_an_install_gets_no_fix_added(torch_python):
    options = ("--as-is", "--quick", "--python", torch_python, "--json")
    missing, upstream = overlay("verify", FIX, "ddp-dataclass", *options, expect=1).json["fixes"][
        ::-1
    ]
    assert (missing["state"], missing["verdict"]) == ("needed", "failed")
    assert missing["before"]["failed"] and not any(missing["after"].values())
    assert (upstream["state"], upstream["verdict"]) == ("upstream", "not-needed")
