"""The loops that do the arithmetic. Each does one part of a job, and threads share the parts.

`buffers` has the addresses of the arrays that a loop reads, and then of those that it writes.
"""

import math

import numba
import numpy as np

from harness.kernels.instructions import (
    SIDE,
    SQUARE,
    TILE_ROWS,
    TILE_WIDTH,
    Pointer,
    add_sparse_row,
    add_tile,
    advanced,
    copy_piece,
    copy_square,
    count_ones,
    floats_at,
    ints_at,
    nonzero_bits,
    on_stack,
    prefetch,
    transpose_square,
    words_at,
)

# The largest part of a product. Its sums and blocks take under 1 MB of the thread's stack.
MOST_ROWS, MOST_COLUMNS = 384, 512
STRIP = 24  # Rows that are copied and multiplied together: whole tiles, and whole squares.
_CACHED = 2**17  # A matrix of no more floats than this is likely to be in the cache already.
_LEFT_WORDS, _RIGHT_WORDS = MOST_ROWS * SIDE // 2, SIDE * SIDE // 2  # A word holds two floats.
_SUMS_WORDS = MOST_ROWS * MOST_COLUMNS // 2

compiled = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


def part_size(height: int, width: int, threads: int) -> tuple[int, int]:
    """Cuts a product's result into rectangles, in a number that the threads can share evenly."""
    down, across = math.ceil(height / MOST_ROWS), math.ceil(width / MOST_COLUMNS)
    while down * across % threads and down * across < 8 * threads:
        if width / across > max(SIDE, height / down):
            across += 1
        elif height / down > 4 * SQUARE:
            down += 1
        else:
            break
    return math.ceil(height / down / SQUARE) * SQUARE, math.ceil(width / across / SIDE) * SIDE


@compiled
def multiply(buffers: Pointer, part: int) -> None:
    """One rectangle of result = left @ right, a block of SIDE terms at a time.

    Each matrix lies in its array as array[rows[i] + columns[j]], so one loop serves transposed
    matrices and a convolution's windows. The order of the sums does not depend on the parts.
    """
    plan = ints_at(buffers[0])
    left, right, result = floats_at(buffers[1]), floats_at(buffers[2]), floats_at(buffers[3])
    height, inner, width, part_height, part_width = plan[0], plan[1], plan[2], plan[3], plan[4]
    across = (width + part_width - 1) // part_width
    top, first_column = part // across * part_height, part % across * part_width
    rows, columns = min(part_height, height - top), min(part_width, width - first_column)

    tables = advanced(plan, 5)
    left_rows, result_rows = advanced(tables, top), advanced(tables, height + top)
    left_terms, right_terms = advanced(tables, 2 * height), advanced(tables, 2 * height + inner)
    right_columns = advanced(right_terms, inner + first_column)
    result_columns = advanced(right_columns, width)

    left_block, right_block = floats_at(on_stack(_LEFT_WORDS)), floats_at(on_stack(_RIGHT_WORDS))
    sums, bits = floats_at(on_stack(_SUMS_WORDS)), words_at(on_stack(MOST_ROWS))
    inward, outward = np.False_, np.True_
    for k in range(0, inner, SIDE):
        depth, own_terms = min(SIDE, inner - k), advanced(left_terms, k)
        for j in range(0, columns, SIDE):
            count, own_columns = min(SIDE, columns - j), advanced(right_columns, j)
            _copy(right_block, right, advanced(right_terms, k), depth, own_columns, count, inward)
            next_k, next_j = (k, j + SIDE) if j + SIDE < columns else (k + SIDE, 0)
            coming = _lines(
                advanced(right_terms, next_k),
                min(SIDE, inner - next_k),
                advanced(right_columns, next_j),
                min(SIDE, columns - next_j),
            )
            for i in range(0, rows, STRIP):
                # What is needed only once takes the same place each time, and stays in the cache.
                strip = advanced(left_block, i * SIDE if columns > SIDE else 0)
                own_sums = advanced(sums, j * MOST_ROWS + i * SIDE if inner > SIDE else 0)
                own_bits, own_rows = advanced(bits, i), min(STRIP, rows - i)
                if j == 0:
                    _copy(strip, left, advanced(left_rows, i), own_rows, own_terms, depth, inward)
                    for row in range(own_rows):
                        found = nonzero_bits(advanced(strip, row * SIDE))
                        own_bits[row] = found & ~(-2 << (depth - 1))
                if k == 0:
                    for place in range(own_rows * SIDE):
                        own_sums[place] = 0
                is_last = k + SIDE >= inner
                to_rows, to_columns = advanced(result_rows, i), advanced(result_columns, j)
                for row in range(0, own_rows, TILE_ROWS):
                    if inner * width > _CACHED:
                        _prefetch(right, coming, 2 * (i + row), 2 * TILE_ROWS)
                    if is_last and height * width > _CACHED:
                        _prefetch(
                            result, _lines(to_rows, own_rows, to_columns, count), row, TILE_ROWS
                        )
                    _add_rows(
                        advanced(own_sums, row * SIDE),
                        advanced(strip, row * SIDE),
                        right_block,
                        advanced(own_bits, row),
                        min(TILE_ROWS, own_rows - row),
                        depth,
                        count,
                    )
                if is_last:
                    _copy(own_sums, result, to_rows, own_rows, to_columns, count, outward)


@compiled
def _add_rows(
    sums: Pointer, left: Pointer, right: Pointer, bits: Pointer, rows: int, depth: int, columns: int
) -> None:
    """sums += left @ right, skipping left's zeros if that is quicker. Both ways round alike."""
    nonzeros = 0
    for i in range(rows):
        nonzeros += count_ones(bits[i])
    # Both costs are in processor cycles.
    tiles = (columns + TILE_WIDTH - 1) // TILE_WIDTH
    if (SIDE // TILE_WIDTH + 1) * nonzeros + 25 * rows < TILE_ROWS * depth * tiles:
        for i in range(rows):
            add_sparse_row(advanced(sums, i * SIDE), advanced(left, i * SIDE), right, bits[i])
        return
    # Tiles may reach past the last row or column. Those sums are never read.
    for j in range(0, columns, TILE_WIDTH):
        add_tile(advanced(sums, j), left, advanced(right, j), depth)


@compiled
def _lines(rows: Pointer, height: int, columns: Pointer, width: int) -> tuple:
    """A block as lines whose entries lie side by side in the array: their starts and number, and
    the places within each and their number."""
    if _is_transposed(rows, height):
        return columns, width, rows, height
    return rows, height, columns, width


@compiled
def _is_transposed(rows: Pointer, height: int) -> bool:
    return height > 1 and rows[1] - rows[0] == 1


@compiled
def _prefetch(array: Pointer, block: tuple, first: int, count: int) -> None:
    """Asks for some of a block's lines ahead of time. The processor cannot guess so many."""
    starts, lines, places, length = block
    for i in range(first, min(first + count, lines)):
        for j in range(0, length, 16):
            prefetch(advanced(array, starts[i] + places[j]))


@compiled
def _copy(
    block: Pointer,
    array: Pointer,
    rows: Pointer,
    height: int,
    columns: Pointer,
    width: int,
    outward: np.bool_,
) -> None:
    """block[i, j] = array[rows[i] + columns[j]], or the other way if `outward`."""
    starts, lines, places, length = _lines(rows, height, columns, width)
    transposes = _is_transposed(rows, height)
    if not transposes and length % SQUARE == 0 and _are_neighbours(places, length):
        for i in range(lines):  # The usual case, without the checks below.
            line, own = advanced(array, starts[i]), advanced(block, i * SIDE)
            if outward:
                for j in range(0, length, SQUARE):
                    copy_piece(advanced(line, places[j]), advanced(own, j))
            elif length == SIDE:  # A constant, so that the loop is unrolled.
                for j in range(0, SIDE, SQUARE):
                    copy_piece(advanced(own, j), advanced(line, places[j]))
            else:
                for j in range(0, length, SQUARE):
                    copy_piece(advanced(own, j), advanced(line, places[j]))
        return
    line_step, place_step = (1, SIDE) if transposes else (SIDE, 1)
    own_starts = ints_at(on_stack(SQUARE))
    for i in range(SQUARE):
        own_starts[i] = i * SIDE
    for next_line in range(0, lines, SQUARE):
        top, done = max(0, min(next_line, lines - SQUARE)), 0  # Squares may overlap.
        while done < length:
            end = min(done + SQUARE, length)
            # Offsets always rise, so two of them show whether all between them are neighbours.
            while places[end - 1] - places[done] != end - 1 - done:
                end -= 1
            first = end - SQUARE
            if lines >= SQUARE and first >= 0 and places[end - 1] - places[first] == SQUARE - 1:
                here = advanced(block, top * line_step + first * place_step), own_starts
                there = advanced(array, places[first]), advanced(starts, top)
                to, source = (there, here) if outward else (here, there)
                if transposes:
                    transpose_square(to[0], to[1], source[0], source[1])
                else:
                    copy_square(to[0], to[1], source[0], source[1])
            else:
                for i in range(top, min(top + SQUARE, lines)):
                    for j in range(done, end):
                        if outward:
                            array[starts[i] + places[j]] = block[i * line_step + j * place_step]
                        else:
                            block[i * line_step + j * place_step] = array[starts[i] + places[j]]
            done = end


@compiled
def _are_neighbours(places: Pointer, length: int) -> bool:
    """Whether each SQUARE places in turn lie side by side."""
    j = 0
    while j < length and places[j + SQUARE - 1] - places[j] == SQUARE - 1:
        j += SQUARE
    return j >= length


@compiled
def pad(buffers: Pointer, part: int) -> None:
    """Puts one image at an offset among zeros, and drops whatever then lies outside them."""
    plan = ints_at(buffers[0])
    height, width, new_height, new_width = plan[0], plan[1], plan[2], plan[3]
    top, left = plan[4], plan[5]
    image = advanced(floats_at(buffers[1]), part * height * width)
    padded = advanced(floats_at(buffers[2]), part * new_height * new_width)
    for y in range(new_height):
        line, source = advanced(padded, y * new_width), advanced(image, (y - top) * width - left)
        start = max(0, left)
        end = max(start, min(new_width, left + width)) if top <= y < top + height else start
        for x in range(min(start, new_width)):
            line[x] = 0
        for x in range(start, end):
            line[x] = source[x]
        for x in range(end, new_width):
            line[x] = 0


@compiled
def adam_step(buffers: Pointer, part: int) -> None:
    """Updates a stretch of one array of weights, and its two moments, in place."""
    plan, numbers = ints_at(buffers[0]), floats_at(buffers[1])
    arrays, index, start, size = plan[0], plan[3 * part + 1], plan[3 * part + 2], plan[3 * part + 3]
    own = advanced(buffers, 2 + index)
    grads, weights = advanced(floats_at(own[0]), start), advanced(floats_at(own[arrays]), start)
    means = advanced(floats_at(own[2 * arrays]), start)
    squares = advanced(floats_at(own[3 * arrays]), start)
    beta1, rest1, beta2, rest2 = numbers[0], numbers[1], numbers[2], numbers[3]
    step_size, square_scale, eps = numbers[4], numbers[5], numbers[6]
    for i in range(size):
        grad = grads[i]
        means[i] = mean = beta1 * means[i] + rest1 * grad
        squares[i] = square = beta2 * squares[i] + rest2 * (grad * grad)
        weights[i] -= step_size * mean / (np.sqrt(square * square_scale) + eps)
