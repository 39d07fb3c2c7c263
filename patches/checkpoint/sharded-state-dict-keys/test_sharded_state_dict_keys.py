# Owner(s): ["oncall: distributed"]

import torch
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp import StateDictType
from torch.testing._internal.common_distributed import skip_if_lt_x_gpu
from torch.testing._internal.common_fsdp import FSDPTest
from torch.testing._internal.common_utils import run_tests


class TestShardedStateDictKeys(FSDPTest):
    @property
    def world_size(self):
        return 2

    @skip_if_lt_x_gpu(2)
    def test_parameter_with_one_row(self):
        device = torch.device("cuda", self.rank)
        model = FSDP(nn.Linear(4, 1).to(device), device_id=device)
        model(torch.ones(2, 4, device=device)).sum().backward()
        with FSDP.state_dict_type(model, StateDictType.SHARDED_STATE_DICT):
            state = model.state_dict()
        self.assertEqual(list(state), ["weight", "bias"])
        self.assertEqual(len(state["weight"].local_shards()), 1 - self.rank)


if __name__ == "__main__":
    run_tests()
