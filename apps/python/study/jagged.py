"""The all-to-all of a keyed jagged tensor, which sends each key to the rank that owns the key.

Rank r owns `key_splits[r]` consecutive keys. The correct output is ordered by key and then by
sender. The bugs, which validation should catch, leave it ordered by sender.
"""

import torch

from .problem import Code, Problem, Sampler, Subject, World


def _generate(sampler: Sampler, _bug: str) -> Problem:
    ranks = sampler.pick(2, 4, 8)
    splits = [sampler.pick(2, 3) for _ in range(ranks)]
    batch = sampler.pick(2, 16)
    inputs = []
    for _ in range(ranks):
        lengths = [sampler.randrange(1, 6) for _ in range(sum(splits) * batch)]
        values = [sampler.getrandbits(40) for _ in range(sum(lengths))]
        numbers = {"batch_size": batch, "lengths": lengths, "values": values}
        tensors = {name: torch.tensor(value) for name, value in numbers.items()}
        inputs.append(tensors | {"weights": sampler.normal(len(values))})
    return Problem(inputs, {"key_splits": splits})


def _compute(problem: Problem, code: Code) -> World:
    splits = problem.parameters["key_splits"]
    outputs: World = [{} for _ in splits]
    for name in ("lengths", "values", "weights"):
        # by_sender[sender][key] is the part of this tensor that belongs to the key.
        by_sender = []
        for sender in problem.inputs:
            lengths = sender["lengths"].view(sum(splits), -1)
            by_sender.append(
                lengths if name == "lengths" else sender[name].split(lengths.sum(1).tolist())
            )
        for rank, count in enumerate(splits):
            keys = range(sum(splits[:rank]), sum(splits[:rank]) + count)
            if code.bug == "left in senders' order" or code.bug == f"{name} left in senders' order":
                pieces = [sent[key] for sent in by_sender for key in keys]
            else:
                pieces = [sent[key] for key in keys for sent in by_sender]
            outputs[rank][name] = torch.cat(pieces)
    return outputs


JAGGED = Subject(
    "jagged-all-to-all",
    ("torch.cat",),
    ("left in senders' order", "weights left in senders' order"),
    _generate,
    _compute,
)
