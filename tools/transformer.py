"""Three steps of a small transformer of Llama's build, for `make compare-gloo`.

Each function takes a process group, and returns a step that gives a tensor to compare.
"""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

WIDTH, HEADS, HIDDEN, VOCABULARY = 512, 8, 1376, 4096
BATCH, TOKENS = 2, 64
Step = Callable[[], Tensor]


class Block(nn.Module):
    """With a group, each rank has its share of the heads and of the hidden units."""

    def __init__(self, group: dist.ProcessGroup | None = None) -> None:
        super().__init__()
        ranks = group.size() if group else 1
        self.group, self.heads, hidden = group, -(-HEADS // ranks), HIDDEN // ranks
        inner = self.heads * WIDTH // HEADS
        self.norms = nn.ModuleList([nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)])
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * inner, False), nn.Linear(inner, WIDTH, False)
        self.up, self.down = nn.Linear(WIDTH, 2 * hidden, False), nn.Linear(hidden, WIDTH, False)

    def forward(self, x: Tensor, cache: Tensor | None = None) -> Tensor:
        parts = self.qkv(self.norms[0](x)).unflatten(-1, (3, self.heads, -1))
        queries, keys, values = parts.permute(2, 0, 3, 1, 4)
        if cache is not None:
            keys, values = torch.cat([cache[0], keys], 2), torch.cat([cache[1], values], 2)
        seen = functional.scaled_dot_product_attention(
            queries, keys, values, None, 0, cache is None
        )
        x = x + self._summed(self.mix(seen.transpose(1, 2).flatten(2)))
        gate, up = self.up(self.norms[1](x)).chunk(2, -1)
        return x + self._summed(self.down(functional.silu(gate) * up))

    def _summed(self, x: Tensor) -> Tensor:
        if self.group:
            dist.all_reduce(x, group=self.group)
        return x


def decode_step(group: dist.ProcessGroup) -> Step:
    """One token through 8 layers, in tensor parallel."""
    torch.manual_seed(group.rank())
    blocks = [Block(group) for _ in range(8)]
    caches = torch.randn(len(blocks), 2, 1, blocks[0].heads, TOKENS, WIDTH // HEADS)

    @torch.no_grad()
    def step() -> Tensor:
        x = torch.ones(1, 1, WIDTH)
        for block, cache in zip(blocks, caches, strict=True):
            x = block(x, cache)
        return x

    return step


def _network() -> nn.Sequential:
    torch.manual_seed(0)
    blocks = [Block() for _ in range(4)]
    head = nn.Linear(WIDTH, VOCABULARY, False)
    return nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *blocks, nn.RMSNorm(WIDTH), head)


def _training(model: nn.Module, rank: int) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    torch.manual_seed(rank)
    inputs, targets = torch.randint(VOCABULARY, (2, BATCH, TOKENS))

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def ddp_step(group: dist.ProcessGroup) -> Step:
    model = DistributedDataParallel(_network(), process_group=group, init_sync=False)
    if dist.get_backend(group) == "fake":  # whose futures lack the tensors that DDP expects
        model.register_comm_hook(None, noop_hook)
    return _training(model, group.rank())


def fsdp_step(group: dist.ProcessGroup) -> Step:
    model, mesh = _network(), DeviceMesh.from_group(group, "cpu")
    for module in [*(part for part in model if isinstance(part, Block)), model]:
        fully_shard(module, mesh=mesh)
    return _training(model, group.rank())
