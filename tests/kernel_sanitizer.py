"""Watches an interpreted launch for what the interpreter forgives and a GPU would not."""

from unittest.mock import patch

import numpy as np
import torch
from triton.runtime.interpreter import interpreter_builder as builder


class Sanitizer:
    """Fails on an access out of bounds, and on a race between programs or between the threads of one.

    Any thread of a program may hold any element. So between two barriers, a word that is stored may be neither loaded
    nor stored again, unless the store directly follows a load of the very same words, as in `x = f(x)`.
    """

    def __init__(self, launch, barriers=True):
        self.launch, self.barriers, self.epoch = launch, barriers, 0
        tensors = {value.data_ptr(): value for value in launch.arguments if isinstance(value, torch.Tensor)}
        # For each word: the program and the epoch of its last store, and of its last load.
        self.buffers = [(tensor, np.full((2, 2, tensor.numel()), -1)) for tensor in tensors.values()]
        self.just_loaded = None

    def run(self, t):
        load, store = builder.create_masked_load, builder.create_masked_store

        def watched_load(pointers, mask, *rest):
            self._access(pointers.data[mask.data], is_store=False)
            return load(pointers, mask, *rest)

        def watched_store(pointers, value, mask, *rest):
            self._access(pointers.data[mask.data], is_store=True)
            return store(pointers, value, mask, *rest)

        def barrier(*_):
            self.epoch += self.barriers

        hooks = {"create_masked_load": watched_load, "create_masked_store": watched_store, "create_barrier": barrier}
        with patch.multiple(builder, **hooks):
            self.launch.interpret(t)

    def _access(self, addresses, is_store):
        if not addresses.size:
            return
        low, high = addresses.min(), addresses.max()
        inside = [
            pair for pair in self.buffers if pair[0].data_ptr() <= low <= high < pair[0].data_ptr() + pair[0].nbytes
        ]
        assert inside, "out of bounds"
        (tensor, (stores, loads)), program = inside[0], builder.grid_idx[0]
        words = (addresses - tensor.data_ptr()) // tensor.itemsize
        in_place = is_store and np.array_equal(addresses, self.just_loaded)
        for by, when in (stores[:, words], loads[:, words])[: 1 + is_store]:
            assert ((by == -1) | (by == program)).all(), "a race between programs"
            assert in_place or not ((by == program) & (when == self.epoch)).any(), "a race within a program"
        (stores if is_store else loads)[:, words] = [[program], [self.epoch]]
        self.just_loaded = None if is_store else addresses
