"""The Triton kernels. A map is a contiguous matrix of `count` rows, one for each position, and `width` channels.

`sums` is fp32 (2, width), zero at first, and is added to atomically. `norm` is what a batch norm found, fp32
(4, width): the mean, the variance, and the scale and shift that it applies. reference.py says the same in plain torch.
"""

import triton
import triton.language as tl


@triton.jit
def _tile(rows, columns, count, width):
    """The offsets of a tile, and which of its rows exist."""
    return rows[:, None] * width + columns[None, :], (rows < count)[:, None]


@triton.jit
def _add_product(total, a, b, rows, columns, count, inner, b_down, b_across, STEP: tl.constexpr):
    steps = tl.arange(0, STEP)
    a += tl.where(rows < count, rows, 0)[:, None] * inner + steps[None, :]  # rows past the end are never stored
    b += steps[:, None] * b_down + columns[None, :] * b_across
    for _ in range(0, inner, STEP):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += STEP
        b += STEP * b_down
    return total


@triton.jit
def _relu(values):
    return tl.maximum(values, 0.0, propagate_nan=tl.PropagateNan.ALL)  # or a diverged run would go unseen


@triton.jit
def _scaled(values, scale, shift):
    """One rounding, so that both passes and the reference agree on which ReLUs are open."""
    return tl.fma(values, tl.broadcast_to(scale[None, :], values.shape), tl.broadcast_to(shift[None, :], values.shape))


@triton.jit
def _through_relu(gradient, gate, norm, columns, width):
    """`gate` is the ReLU's output or, with a `norm`, that norm's input. Returns the gradient, and the gate centred."""
    if norm is None:
        is_open = gate > 0
    else:
        is_open = _scaled(gate, tl.load(norm + 2 * width + columns), tl.load(norm + 3 * width + columns)) > 0
        gate -= tl.load(norm + columns)[None, :]
    return tl.where(is_open, gradient, 0.0), gate


@triton.jit
def _store_norm(norm, columns, width, mean, variance, scale, shift):
    tl.store(norm + columns, mean)
    tl.store(norm + width + columns, variance)
    tl.store(norm + 2 * width + columns, scale)
    tl.store(norm + 3 * width + columns, shift)


@triton.jit
def product(
    out, a, b, inner, b_down, b_across, a2, b2, inner2, b2_down, b2_across, bias, residual, gate, norm, sums,
    count, width, RELU: tl.constexpr, STEP: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """out = a @ b + a2 @ b2 + bias + residual, then a ReLU or back through one, and what `column_sums` adds up."""
    across = tl.cdiv(width, COLUMNS)  # neighbouring programs share rows, which the cache then serves
    rows = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    places, exists = _tile(rows, columns, count, width)
    # Asked for before the products, so that they arrive meanwhile.
    if residual is not None:
        added = tl.load(residual + places, exists, 0.0)
    if gate is not None:
        gates = tl.load(gate + places, exists, 0.0)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    total = _add_product(total, a, b, rows, columns, count, inner, b_down, b_across, STEP)
    if a2 is not None:
        total = _add_product(total, a2, b2, rows, columns, count, inner2, b2_down, b2_across, STEP)
    if bias is not None:
        total += tl.load(bias + columns)[None, :]
    if residual is not None:
        total += added.to(tl.float32)
    if RELU:
        total = _relu(total)
    if gate is not None:
        total, centred = _through_relu(total, gates.to(tl.float32), norm, columns, width)
    rounded = total.to(out.dtype.element_ty)
    tl.store(out + places, rounded, exists)
    if sums is not None:
        stored = tl.where(exists, rounded.to(tl.float32), 0.0)
        tl.atomic_add(sums + columns, tl.sum(stored, 0), sem="relaxed")
        if gate is None:
            tl.atomic_add(sums + width + columns, tl.sum(stored * stored, 0), sem="relaxed")
        elif norm is not None:
            tl.atomic_add(sums + width + columns, tl.sum(stored * centred, 0), sem="relaxed")


@triton.jit
def column_sums(out, x, gate, norm, sums, count, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Of x and x * x. With a gate, x first goes back through that ReLU, and the second sum is of x * (gate - mean)."""
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    first = tl.zeros((ROWS, COLUMNS), tl.float32)
    second = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(tl.program_id(1) * ROWS, count, tl.num_programs(1) * ROWS):
        places, exists = _tile(start + tl.arange(0, ROWS), columns, count, width)
        values = tl.load(x + places, exists, 0.0).to(tl.float32)
        factors = values
        if gate is not None:
            gates = tl.load(gate + places, exists, 0.0).to(tl.float32)
            values, factors = _through_relu(values, gates, norm, columns, width)
        if out is not None:
            tl.store(out + places, values, exists)
        first += values
        second += values * factors
    tl.atomic_add(sums + columns, tl.sum(first, 0), sem="relaxed")
    if gate is None or norm is not None:
        tl.atomic_add(sums + width + columns, tl.sum(second, 0), sem="relaxed")


@triton.jit
def normalise(out, norm, sums, x, x_sums, weight, bias, eps, count, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """out = relu(batch_norm(x)), and the first of its sums."""
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    mean = tl.load(x_sums + columns) / count
    variance = _relu(tl.load(x_sums + width + columns) / count - mean * mean)
    scale = tl.load(weight + columns) * tl.rsqrt(variance + eps)
    shift = tl.load(bias + columns) - mean * scale
    if tl.program_id(1) == 0:
        _store_norm(norm, columns, width, mean, variance, scale, shift)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(tl.program_id(1) * ROWS, count, tl.num_programs(1) * ROWS):
        places, exists = _tile(start + tl.arange(0, ROWS), columns, count, width)
        values = tl.load(x + places, exists, 0.0).to(tl.float32)
        rounded = _relu(_scaled(values, scale, shift)).to(out.dtype.element_ty)
        tl.store(out + places, rounded, exists)
        total += tl.where(exists, rounded.to(tl.float32), 0.0)
    if sums is not None:
        tl.atomic_add(sums + columns, tl.sum(total, 0), sem="relaxed")


@triton.jit
def normalise_backward(
    d_x, d_weight, d_bias, gradient, gradient_sums, x, norm, eps, count, width,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """The gradients of `normalise`. `gradient_sums` are what `column_sums` gives with x as the gate."""
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    first = tl.load(gradient_sums + columns)
    second = tl.load(gradient_sums + width + columns)
    inverse = tl.rsqrt(tl.load(norm + width + columns) + eps)
    scale = tl.load(norm + 2 * width + columns)
    if tl.program_id(1) == 0:
        tl.store(d_weight + columns, second * inverse)
        tl.store(d_bias + columns, first)
    mean = first / count
    slope = second * inverse * inverse / count
    for start in range(tl.program_id(1) * ROWS, count, tl.num_programs(1) * ROWS):
        places, exists = _tile(start + tl.arange(0, ROWS), columns, count, width)
        values = tl.load(gradient + places, exists, 0.0).to(tl.float32)
        values, centred = _through_relu(values, tl.load(x + places, exists, 0.0).to(tl.float32), norm, columns, width)
        tl.store(d_x + places, scale[None, :] * (values - mean[None, :] - centred * slope[None, :]), exists)


@triton.jit
def covariance(out, means, kernel, gram, x_sums, count, inner, ROWS: tl.constexpr, STEP: tl.constexpr):
    """out = kernel @ cov(x), from gram = x.T @ x, and the means of x."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * STEP + tl.arange(0, STEP)
    mean = tl.load(x_sums + columns) / count
    if tl.program_id(0) == 0:
        tl.store(means + columns, mean)
    total = tl.zeros((ROWS, STEP), tl.float32)
    for start in range(0, inner, STEP):
        steps = start + tl.arange(0, STEP)
        scatter = tl.load(gram + columns[None, :] * inner + steps[:, None])
        scatter -= tl.load(x_sums + steps)[:, None] * mean[None, :]
        weights = tl.load(kernel + rows[:, None] * inner + steps[None, :]).to(tl.float32)
        total = tl.dot(weights, scatter, total, input_precision="tf32x3")  # one TF32 product would lose small variances
    tl.store(out + rows[:, None] * inner + columns[None, :], total / count)


@triton.jit
def fold(
    folded, offset, norm, kernel, covariances, means, weight, bias, other_offset, eps, width,
    INNER: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """batch_norm(x @ kernel.T) + other_offset, as x @ folded.T + offset."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    steps = tl.arange(0, PADDED)[None, :]
    places, exists = rows[:, None] * INNER + steps, steps < INNER
    weights = tl.load(kernel + places, exists, 0.0).to(tl.float32)
    x_mean = tl.load(means + steps, exists, 0.0)
    variance = _relu(tl.sum(weights * tl.load(covariances + places, exists, 0.0), 1))
    scale = tl.load(weight + rows) * tl.rsqrt(variance + eps)
    rounded = (weights * scale[:, None]).to(folded.dtype.element_ty)
    tl.store(folded + places, rounded, exists)
    shift = tl.load(bias + rows) - tl.sum(rounded.to(tl.float32) * x_mean, 1)  # as rounded, so that the mean is exact
    _store_norm(norm, rows, width, tl.sum(weights * x_mean, 1), variance, scale, shift)
    if other_offset is not None:
        shift += tl.load(other_offset + rows)
    tl.store(offset + rows, shift)


@triton.jit
def fold_backward(
    d_kernel, d_weight, d_bias, sloped, offset, outer, gradient_sums, kernel, folded, covariances, means, norm,
    eps, count, width, INNER: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """The parameters' gradients, from outer = gradient.T @ x. It takes mean(gradient) @ folded from `offset`."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    steps = tl.arange(0, PADDED)[None, :]
    places, exists = rows[:, None] * INNER + steps, steps < INNER
    weights = tl.load(kernel + places, exists, 0.0).to(tl.float32)
    first = tl.load(gradient_sums + rows)
    inverse = tl.rsqrt(tl.load(norm + width + rows) + eps)
    scale = tl.load(norm + 2 * width + rows)
    centred = tl.load(outer + places, exists, 0.0) - first[:, None] * tl.load(means + steps, exists, 0.0)
    second = tl.sum(centred * weights, 1) * inverse
    tl.store(d_weight + rows, second)
    tl.store(d_bias + rows, first)
    through_variance = (second * inverse)[:, None] * tl.load(covariances + places, exists, 0.0)
    tl.store(d_kernel + places, scale[:, None] * (centred - through_variance), exists)
    tl.store(sloped + places, weights * (-scale * inverse * second / count)[:, None], exists)
    of_mean = tl.load(folded + places, exists, 0.0).to(tl.float32) * (first / count)[:, None]
    tl.atomic_add(offset + steps, -tl.sum(of_mean, 0, keep_dims=True), exists, sem="relaxed")


@triton.jit
def variance_backward(out, offset, sloped, kernel, means, width, inner, TILE: tl.constexpr, STEP: tl.constexpr):
    """out = sloped.T @ kernel: x's share in its own gradient. It takes means @ out from `offset`."""
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, width, STEP):
        steps = start + tl.arange(0, STEP)
        left = tl.load(sloped + steps[None, :] * inner + rows[:, None])
        total = tl.dot(left, tl.load(kernel + steps[:, None] * inner + columns[None, :]), total)
    rounded = total.to(out.dtype.element_ty)
    tl.store(out + rows[:, None] * inner + columns[None, :], rounded)
    of_mean = tl.load(means + rows)[:, None] * rounded.to(tl.float32)  # as rounded, so that the gradient sums to zero
    tl.atomic_add(offset + columns, -tl.sum(of_mean, 0), sem="relaxed")
