"""Fine-tune MiniLM to tell praise from complaint, with both passes of each step compiled by Baton.

    pip install -r requirements-bench.txt
    python examples/finetune.py [--check]

The first run downloads the weights (90 MB). The reviews are made up here, and those that it is tested on have
words that it was not trained on. With `--check`, dropout is off, eager PyTorch trains a copy on the same
batches for 200 steps, and the two losses must follow each other.
"""

import argparse
import copy
import itertools
import sys
from collections.abc import Iterator, Mapping

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedTokenizerBase

CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
BATCH, RATE, TOLERANCE = 4, 2e-5, 1e-3
# Each set has its subjects, its complaints and its praise.
TRAINING = (
    "film meal hotel book concert service",
    "awful boring poor dreadful disappointing bad",
    "wonderful great superb delightful excellent good",
)
TEST = ("play coffee journey", "terrible dull horrible mediocre", "fantastic lovely brilliant enjoyable")

Reviews = Mapping[str, torch.Tensor]


def reviews(tokenizer: PreTrainedTokenizerBase, subjects: str, *verdicts: str) -> Reviews:
    """Return the tokens and the label of a sentence for each subject with each verdict."""
    labelled = [(word, label) for label, words in enumerate(verdicts) for word in words.split()]
    pairs = list(itertools.product(subjects.split(), labelled))
    texts = [f"The {subject} was {word}." for subject, (word, _) in pairs]
    labels = torch.tensor([label for _, (_, label) in pairs])
    return {**tokenizer(texts, padding=True, return_tensors="pt"), "labels": labels}


def train(model: torch.nn.Module, batches: list[Reviews]) -> Iterator[float]:
    """Take a step for each batch, and yield its loss."""
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    for batch in batches:
        optimizer.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        yield loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tune MiniLM through torch.compile.")
    parser.add_argument("--check", action="store_true", help="compare each loss with eager PyTorch's")
    is_checked = parser.parse_args().check

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT)
    model = AutoModelForSequenceClassification.from_pretrained(CHECKPOINT).train(not is_checked)
    training, test = reviews(tokenizer, *TRAINING), reviews(tokenizer, *TEST)
    choices = torch.randint(len(training["labels"]), (200 if is_checked else 100, BATCH))
    batches = [{name: x[rows] for name, x in training.items()} for rows in choices]
    expected = list(train(copy.deepcopy(model), batches)) if is_checked else None

    losses = []
    for step, loss in enumerate(train(torch.compile(model, backend="baton"), batches), 1):
        losses.append(loss)
        if step == 1 or step % 20 == 0:
            print(f"step {step:3}: loss {loss:.4f}", flush=True)
    with torch.no_grad():
        is_right = model.eval()(**test).logits.argmax(-1) == test["labels"]
    print(f"{is_right.sum()} of {len(is_right)} new reviews are classified correctly")

    if expected:
        difference = (torch.tensor(losses) / torch.tensor(expected) - 1).abs().max()
        print(f"the largest relative difference from eager PyTorch's loss is {difference:.1e}")
        sys.exit(None if difference <= TOLERANCE else f"that is more than {TOLERANCE}")


if __name__ == "__main__":
    main()
