"""What the releases that do not need a fix have of its code. `scripts/record-releases` writes this.

`LIKENESS` is of those that lack the feature, and `UNMENDED` of those that have upstream's cure.
See Note [A probe has not the last word].
"""

LIKENESS: dict[str, int] = {
    "all-gather-extension-late-hooks": 100,
    "all-gather-extension-padding": 24,
    "clip-mixed-meshes": 78,
    "container-casts": 77,
    "container-copies": 100,
    "container-outputs": 100,
    "container-traversal": 94,
    "dcp-after-evaluation": 100,
    "dcp-async-save-leak": 100,
    "dcp-empty-param-group": 40,
    "dcp-flattened-shared-params": 50,
    "dcp-flush-before-sync": 0,
    "dcp-fsdp1-broadcast": 100,
    "dcp-fsdp1-process-group": 78,
    "dcp-initial-optimizer-state": 100,
    "dcp-load-unstepped-params": 100,
    "dcp-model-leak": 80,
    "dcp-non-strict-load": 50,
    "dcp-offloaded-extra-key": 73,
    "dcp-partial-optimizer-state": 97,
    "dcp-plan-cache": 23,
    "dcp-read-error-deletes": 0,
    "dcp-returned-metadata": 55,
    "dcp-stager-reuse": 28,
    "dcp-writer-thread-errors": 0,
    "ddp-container-outputs": 81,
    "ddp-containers": 90,
    "ddp-dataclass": 0,
    "ddp-inference-buffers": 50,
    "ddp-quantization-hooks": 95,
    "ddp-static-graph-no-sync": 87,
    "ddp-static-graph-unused-output": 70,
    "ddp-two-forwards": 100,
    "dtensor-partial-norm": 0,
    "dtensor-scale-partial": 80,
    "forward-without-inputs": 66,
    "fsdp1-clip-mixed-dtypes": 22,
    "fsdp1-hybrid-buffers": 71,
    "fsdp1-hybrid-one-rank": 100,
    "fsdp1-idle-unit": 84,
    "fsdp1-no-shard-offload": 0,
    "fsdp1-optim-state-on-cpu": 20,
    "fsdp1-summon-on-cpu": 0,
    "fsdp1-view-outputs": 100,
    "fsdp1-writeback-streams": 66,
    "fsdp2-container-copies": 8,
    "fsdp2-container-inputs": 0,
    "fsdp2-container-outputs": 0,
    "fsdp2-containers": 0,
    "fsdp2-dataclass": 27,
    "fsdp2-divide-factor": 0,
    "fsdp2-frozen-dtypes": 100,
    "fsdp2-gloo-division": 0,
    "fsdp2-hsdp-partial-reduce": 0,
    "fsdp2-idle-module-list": 0,
    "fsdp2-idle-unit": 0,
    "fsdp2-idle-unit-reduce": 0,
    "fsdp2-integer-params": 88,
    "fsdp2-list-side-loss": 83,
    "fsdp2-lone-head-casts": 100,
    "fsdp2-mixed-grad-dtypes": 0,
    "fsdp2-offload-hooks": 0,
    "fsdp2-one-rank-unshard": 23,
    "fsdp2-partial-module-list": 0,
    "fsdp2-pending-all-gather": 100,
    "fsdp2-rank-mismatch": 0,
    "fsdp2-recompute-casts": 0,
    "fsdp2-recompute-reshard": 50,
    "fsdp2-recompute-unshard": 0,
    "fsdp2-reset-gradients": 83,
    "fsdp2-stale-shards": 0,
    "fsdp2-tensor-parallel-dtype": 0,
    "fsdp2-tied-weights": 0,
    "fsdp2-trainable-dtypes": 84,
    "fsdp2-unused-params": 0,
    "fsdp2-view-outputs": 0,
    "nested-sharded-state-dict": 33,
    "no-shard-grad-mask": 0,
    "no-shard-grad-strides": 75,
    "no-shard-writeback": 7,
    "no-shard-writeback-layout": 10,
    "no-shard-writeback-shapes": 87,
    "pipeline-joined-groups": 100,
    "pipeline-several-outputs": 0,
    "pipeline-shared-weight": 75,
    "sequence-parallel-frozen-params": 100,
    "sharded-state-dict-hook": 0,
    "sharded-state-dict-keys": 54,
    "tp-frozen-params": 75,
    "uneven-all-gather-extensions": 27,
}

UNMENDED: dict[str, str] = {
    "dcp-async-save-leak": """
        1b5b2448 71556ffa 7f49d604 a967056f
    """,
    "dcp-flattened-shared-params": """
        7f900059
    """,
    "dcp-flush-before-sync": """
        1d16361f d0358607
    """,
    "dcp-fsdp1-process-group": """
        2759c806 3f74850f 74343b8a bdfe880b f48b32f2
    """,
    "dcp-non-strict-load": """
        2b1bbc90 48d50990 a5833767 c0b9db2f
    """,
    "dcp-plan-cache": """
        1464f08d 92b6d48e d033d453 f23e9f46 fbc89fff
    """,
    "dcp-read-error-deletes": """
        682408ba
    """,
    "dcp-returned-metadata": """
        7304320c 85b49c90 e974ba0c
    """,
    "dcp-stager-reuse": """
        1b5b2448 71556ffa a1039e29
    """,
    "dcp-writer-thread-errors": """
        14d9a5b5 5d931a71 ae0affb4 eabef494 fa4c4a4c
    """,
    "ddp-dataclass": """
        87364d93
    """,
    "ddp-quantization-hooks": """
        27cb5586 3a2aaa2a 4acccaf2 4e50e8fa 50175480 66bc0e47 6a21eeba 7e82e40f 7fdb891c 922840f2
        94ba71c6 a70b66b1 c1abf6d3 c82b668a edf1f3c6 f97c218a
    """,
    "ddp-two-forwards": """
        bbeaf0a4
    """,
    "dtensor-partial-norm": """
        80f61087 fc0907d6
    """,
    "fsdp1-hybrid-buffers": """
        5654bd66 97e8aa94 fde6e126
    """,
    "fsdp1-no-shard-offload": """
        d705cdda
    """,
    "fsdp2-dataclass": """
        24f577b2 29526ce4 8231f1eb 8449672f fc729eb5
    """,
    "fsdp2-frozen-dtypes": """
        3d2ba11a 4ca5a449 553985a4 b0b95aa3 d0984555
    """,
    "fsdp2-hsdp-partial-reduce": """
        43eca807 5052fa02 5f480c39 724ec40b b79f4c0f d85c4603 decd747f
    """,
    "fsdp2-idle-module-list": """
        0430e1de a2aa96ed
    """,
    "fsdp2-idle-unit": """
        045944d7 f34ba318
    """,
    "fsdp2-idle-unit-reduce": """
        5850d5fb 74880ac2 82eedb1e
    """,
    "fsdp2-integer-params": """
        0a2dbd85 0bd004e6 abd25cad bd2a9834
    """,
    "fsdp2-lone-head-casts": """
        0de016e3 7f75c443 f230bcbe
    """,
    "fsdp2-mixed-grad-dtypes": """
        2b824cbe 34c739dc 9d9a6b71
    """,
    "fsdp2-offload-hooks": """
        0b59339f 5d8efa76
    """,
    "fsdp2-one-rank-unshard": """
        54370aee 561ab213 7bf740c2 86379248 b68abcd0 e85d0a90 f9193f82 fd565c6e
    """,
    "fsdp2-partial-module-list": """
        17eb47da a6c4c13e e741af33
    """,
    "fsdp2-pending-all-gather": """
        1fac9d33 e9ca4cef
    """,
    "fsdp2-recompute-casts": """
        58cdc839 666fe8af 72ead745 7f7c7920 98c0c137 ac4204b5
    """,
    "fsdp2-recompute-unshard": """
        b13210ea
    """,
    "fsdp2-reset-gradients": """
        2bd406a9
    """,
    "fsdp2-tensor-parallel-dtype": """
        20575671 38eec3a9 3ab051ff
    """,
    "fsdp2-tied-weights": """
        80e0be9f b3be6aa5 c49503cf da62ad8b fde0f414
    """,
    "fsdp2-unused-params": """
        5001f9d1 ad5e2171 bf53f043
    """,
    "no-shard-writeback": """
        8e639ae4 92c73eda a6cd43e9 ae75171c c4cd26a1 d690e194 e6deb2b6
    """,
    "pipeline-several-outputs": """
        a1d897fe fa34f647
    """,
    "pipeline-shared-weight": """
        889546ee dc5fc288
    """,
    "sharded-state-dict-hook": """
        216eccec 2ae913b5 668a22b7 7bd26ee9 a3db73b5
    """,
    "tp-frozen-params": """
        06869de1 18cb8987 198c5d0d 4e6f13de 5a7a0b19 6b2dee50 6e425f6a 7c920ba8 94cf9dc6 fd0e8a6b
    """,
}
