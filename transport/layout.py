"""Where the blocks of a call lie in its buffers. It counts in elements."""

from __future__ import annotations

from pycoll._util import ndarrays as nd


class Layout:
    """Tables that are filled anew for each call, and that an executor reads.

    `lengths` has a row of `blocks` entries for the input, one for the output and one for scratch.
    `offsets` has the first two.
    """

    def __init__(self) -> None:
        self.blocks = self.longest = self.output_length = self._capacity = 0
        self._rows = self._row = self._wholes = -1  # of the even split that the tables hold
        self.open(2)

    def open(self, blocks: int) -> None:
        """Begin a layout whose lengths the caller writes into the first row of `lengths`."""
        if blocks > self._capacity:
            self._tables, self._capacity = nd.zero_words(5 * blocks), blocks
            self.lengths = nd.words(self._tables, 0)
            self.offsets = nd.words(self._tables, 3 * blocks)
        self.blocks, self._rows = blocks, -1

    def copy(self, other: Layout) -> None:
        """Become like that."""
        self.open(other.blocks)
        for index in range(3 * other.blocks):
            self.lengths[index] = other.lengths[index]
        for index in range(2 * other.blocks):
            self.offsets[index] = other.offsets[index]
        self.longest, self.output_length = other.longest, other.output_length

    # Blocks that share `rows` rows of `row` elements as `numpy.array_split` does. Input and output
    # hold all of them, but the output of a scattered layout and the input of a gathered one hold
    # just this rank's.

    def whole(self, blocks: int, rows: int, row: int) -> None:
        self._even(blocks, rows, row, whole_input=True, whole_output=True)

    def scattered(self, blocks: int, rows: int, row: int) -> None:
        self._even(blocks, rows, row, whole_input=True, whole_output=False)

    def gathered(self, blocks: int, rows: int, row: int) -> None:
        self._even(blocks, rows, row, whole_input=False, whole_output=True)

    # The same three, to end a layout that `open` has begun.

    def end_whole(self) -> None:
        self._in_order(whole_input=True, whole_output=True)

    def end_scattered(self) -> None:
        self._in_order(whole_input=True, whole_output=False)

    def end_gathered(self) -> None:
        self._in_order(whole_input=False, whole_output=True)

    def _even(
        self, blocks: int, rows: int, row: int, whole_input: bool, whole_output: bool
    ) -> None:
        wholes = 2 * whole_input + whole_output
        if (
            rows != self._rows
            or row != self._row
            or blocks != self.blocks
            or wholes != self._wholes
        ):
            self.open(blocks)
            for block in range(blocks):
                self.lengths[block] = part_length(rows, blocks, block) * row
            self._in_order(whole_input, whole_output)
            self._rows, self._row, self._wholes = rows, row, wholes

    def _in_order(self, whole_input: bool, whole_output: bool) -> None:
        blocks, start, longest = self.blocks, 0, 0
        for block in range(blocks):
            length = self.lengths[block]
            self.lengths[blocks + block] = self.lengths[2 * blocks + block] = length
            self.offsets[block] = start if whole_input else 0
            self.offsets[blocks + block] = start if whole_output else 0
            start += length
            longest = max(longest, length)
        self.longest, self.output_length = longest, start if whole_output else longest

    def exchanged(self, padded: int) -> None:
        """End an alltoall's, whose second row has been written too.

        Its scratch blocks carry anyone's data, and so are all `padded` long.
        """
        blocks, sent, received = self.blocks, 0, 0
        for block in range(blocks):
            self.lengths[2 * blocks + block] = padded
            self.offsets[block], self.offsets[blocks + block] = sent, received
            sent += self.lengths[block]
            received += self.lengths[blocks + block]
        self.longest, self.output_length = padded, received

    def among(self, blocks: int, sent: list[int], received: list[int], row: int) -> None:
        """An exchange with some neighbours, by their numbers of rows. Other blocks are empty."""
        self.open(blocks)
        longest = 0
        for block in range(blocks):
            rows = sent[block] if block < len(sent) else 0
            self.lengths[block] = rows * row
            rows = received[block] if block < len(received) else 0
            self.lengths[blocks + block] = rows * row
            longest = max(longest, self.lengths[block], rows * row)
        self.exchanged(longest)


def part_length(rows: int, parts: int, part: int) -> int:
    """The rows that `numpy.array_split` gives to one part."""
    return rows if parts == 1 else (rows + parts - 1 - part) // parts
