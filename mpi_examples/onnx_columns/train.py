"""Fits a network to the mixing of a column of 8 levels, and writes it to drag.onnx."""

import torch

model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 8))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(300):
    t = torch.randn(256, 8)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(t), 0.1 * (t.mean(1, keepdim=True) - t)).backward()
    optimizer.step()
torch.onnx.export(model.eval(), (t,), "drag.onnx", input_names=["t"], output_names=["heating"])
