"""Fits a line with DistributedDataParallel. Only the back end's name is pycoll's.

torchrun --standalone --nproc-per-node 3 examples/ddp_regression.py
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

WEIGHTS = torch.tensor([[2.0], [-3.0]])

dist.init_process_group("pycoll")
torch.manual_seed(dist.get_rank())  # each rank has samples of its own
model = DistributedDataParallel(torch.nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for _ in range(100):
    x = torch.randn(32, 2)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), x @ WEIGHTS + 0.5).backward()
    optimizer.step()

if dist.get_rank() == 0:
    (a, b), c = model.module.weight[0].tolist(), model.module.bias.item()
    print(f"y = {a:.2f} x0 {b:+.2f} x1 {c:+.2f}")
dist.destroy_process_group()
