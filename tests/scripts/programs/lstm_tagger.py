"""Tags sentences of uneven length with a bidirectional LSTM over packed sequences."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader

torch.manual_seed(2)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
sentences = [torch.randint(1, 20, (int(n),)) for n in torch.randint(2, 9, (24,))]


def collate(batch):
    words = pad_sequence(batch, batch_first=True)
    tags = pad_sequence([each.cumsum(0) % 2 + each % 2 for each in batch], True, -100)
    return words, tags, [len(each) for each in batch]


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8, padding_idx=0)
        self.lstm = nn.LSTM(8, 12, num_layers=2, batch_first=True, bidirectional=True)
        self.tag = nn.Linear(24, 3)

    def forward(self, words, lengths):
        packed = pack_padded_sequence(self.embed(words), lengths, True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return self.tag(states)


model = Tagger().to(device)
criterion = nn.CrossEntropyLoss(label_smoothing=0.05)
optimizer = torch.optim.RMSprop(model.parameters(), lr=0.01, eps=1e-5)
scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.1)
for epoch in range(4):
    total = 0.0
    for words, tags, lengths in DataLoader(sentences, 8, shuffle=True, collate_fn=collate):
        model.zero_grad()
        loss = criterion(model(words.to(device), lengths).permute(0, 2, 1), tags.to(device))
        loss.backward()
        optimizer.step()
        total += loss.item()
    scheduler.step(total)
    print(f"epoch {epoch} loss {total:.5f} rate {scheduler.get_last_lr()[0]:.5f}")
