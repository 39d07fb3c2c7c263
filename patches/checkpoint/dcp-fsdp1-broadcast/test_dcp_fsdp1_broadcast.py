# Owner(s): ["oncall: distributed"]

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.distributed.checkpoint.state_dict import set_optimizer_state_dict
from torch.distributed.checkpoint.state_dict import StateDictOptions
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase
from torch.testing._internal.distributed._tensor.common_dtensor import with_comms
from torch.testing._internal.common_utils import run_tests


class TestDCPFSDPBroadcast(DTensorTestBase):
    @property
    def world_size(self):
        return 4

    @with_comms
    def test_two_fsdp_groups(self):
        group, _ = dist.new_subgroups(2)
        module = nn.Linear(4, 4).to(self.device_type)
        model = FSDP(
            module, group, device_id=module.weight.device, use_orig_params=True
        )
        optimizer = torch.optim.AdamW(model.parameters())
        options = StateDictOptions(full_state_dict=True)
        saved = get_optimizer_state_dict(model, optimizer, options=options)
        saved["param_groups"][0]["lr"] = 0.5
        options.broadcast_from_rank0 = True
        saved = saved if self.rank == 0 else {}
        set_optimizer_state_dict(model, optimizer, saved, options=options)
        self.assertEqual(optimizer.param_groups[0]["lr"], 0.5)


if __name__ == "__main__":
    run_tests()
