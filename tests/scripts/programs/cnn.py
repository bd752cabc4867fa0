"""A convolutional classifier, with loader workers, batch norm, dropout and a schedule."""

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.optim.lr_scheduler import OneCycleLR
from torch.utils.data import DataLoader, TensorDataset, random_split


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 8, 3, padding=1, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
            nn.Conv2d(8, 12, 3, groups=2),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(2),
        )
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(48, 4)

    def forward(self, x):
        return F.log_softmax(self.head(self.dropout(torch.flatten(self.features(x), 1))), dim=1)


def main():
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else "cpu"
    labels = torch.randint(0, 4, (160,))
    images = torch.randn(4, 1, 12, 12)[labels] + torch.randn(160, 1, 12, 12)
    train_set, test_set = random_split(TensorDataset(images, labels), [0.8, 0.2])
    loader = DataLoader(train_set, batch_size=32, shuffle=True, num_workers=1)
    model = Net().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-4)
    scheduler = OneCycleLR(optimizer, max_lr=0.2, epochs=3, steps_per_epoch=len(loader))
    for epoch in range(3):
        model.train()
        for x, y in loader:
            optimizer.zero_grad()
            loss = F.nll_loss(model(x.to(device)), y.to(device))
            loss.backward()
            optimizer.step()
            scheduler.step()
        model.eval()
        with torch.no_grad():
            x, y = next(iter(DataLoader(test_set, batch_size=100)))
            correct = model(x.to(device)).argmax(1).eq(y.to(device)).sum().item()
        print(f"epoch {epoch} loss {loss.item():.5f} correct {correct}/{len(test_set)}")


if __name__ == "__main__":
    main()
