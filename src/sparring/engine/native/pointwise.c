// Work between the multiplies, each piece in one pass over memory. Widths are whole vectors.
#include "product.h"

enum { WORTH_THREADS = 1 << 14 };  // numbers

static void normalize_rows(real *outputs, float *scales, Matrix inputs, const float *weight,
                           double epsilon, long rows) {
    const long width = inputs.stride;
#pragma omp parallel for if (rows * width > WORTH_THREADS)
    for (long row = 0; row < rows; row++) {
        vec squares = splat(0);
        for (long i = 0; i < width; i += LANES) {
            vec x = fetch(inputs, row, i);
            squares += x * x;
        }
        float scale = 1 / sqrtf(total(squares) / width + epsilon);
        if (scales) scales[row] = scale;
        for (long i = 0; i < width; i += LANES)
            store(outputs + row * width + i, fetch(inputs, row, i) * scale * AT(weight + i));
    }
}

// RMS normalisation.
void normalize(real *outputs, float *scales, const float *inputs, const float *weight,
               double epsilon, long rows, long width) {
    normalize_rows(outputs, scales, (Matrix){inputs, width, .is_float = true}, weight, epsilon, rows);
}

// Each of `copies` rows of `to_weight` sums over its own share of the rows.
void normalize_backward(float *to_inputs, float *to_weight, long copies, const real *gradient,
                        const float *scales, const float *inputs, const float *weight, long rows,
                        long width) {
#pragma omp parallel for
    for (long copy = 0; copy < copies; copy++)
        for (long row = rows * copy / copies; row < rows * (copy + 1) / copies; row++) {
            const float *x = inputs + row * width, scale = scales[row];
            const real *slope = gradient + row * width;
            vec sum = splat(0);
            for (long i = 0; i < width; i += LANES) {
                vec share = load(slope + i) * AT(x + i) * scale;
                AT(to_weight + copy * width + i) += share;
                sum += share * AT(weight + i);
            }
            float along = total(sum) * scale / width;
            for (long i = 0; i < width; i += LANES)
                AT(to_inputs + row * width + i) =
                    (load(slope + i) * AT(weight + i) - AT(x + i) * along) * scale;
        }
}

INLINE vec sigmoid(vec x) { return 1 / (1 + power_of_two(x * -LOG2_E)); }

// silu(gate) * up. Their rows are `stride` apart.
void gate(real *gated, const real *gates, const real *ups, long stride, long rows, long width) {
#pragma omp parallel for if (rows * width > WORTH_THREADS)
    for (long row = 0; row < rows; row++)
        for (long i = 0; i < width; i += LANES) {
            vec x = load(gates + row * stride + i);
            store(gated + row * width + i, x * sigmoid(x) * load(ups + row * stride + i));
        }
}

// It replaces the gradient by the forward pass's result, which the next weight's gradient needs.
void gate_backward(real *to_gates, real *to_ups, real *gradient, const real *gates, const real *ups,
                   long stride, long rows, long width) {
#pragma omp parallel for if (rows * width > WORTH_THREADS)
    for (long row = 0; row < rows; row++)
        for (long i = 0; i < width; i += LANES) {
            long at = row * stride + i;
            vec x = load(gates + at), up = load(ups + at), slope = load(gradient + row * width + i);
            vec open = sigmoid(x), silu = x * open;
            store(to_gates + at, slope * up * (open + silu * (1 - open)));
            store(to_ups + at, slope * silu);
            store(gradient + row * width + i, silu * up);
        }
}

// Rotary embedding of [nodes, heads, size], or its transpose, which gives the gradient.
void rotate(real *outputs, const real *inputs, const float *cosines, const float *sines,
            long transposed, long nodes, long heads, long size) {
    const long half = size / 2;
#pragma omp parallel for if (nodes * heads * size > WORTH_THREADS)
    for (long node = 0; node < nodes; node++)
        for (long i = 0; i < half; i += LANES) {
            const float *cosine = cosines + node * size + i, *sine = sines + node * size + i;
            vec to_first = transposed ? AT(sine + half) : -AT(sine);
            vec to_second = transposed ? -AT(sine) : AT(sine + half);
            for (long head = 0, at = node * heads * size + i; head < heads; head++, at += size) {
                vec first = load(inputs + at), second = load(inputs + at + half);
                store(outputs + at, first * AT(cosine) + second * to_first);
                store(outputs + at + half, second * AT(cosine + half) + first * to_second);
            }
        }
}

// Replace logits by their odds against the row's likeliest token, whose own are left out.
void odds(real *logits, long *likeliest, float *top_logits, float *totals, double scale, long rows,
          long width) {
    const float factor = scale * LOG2_E;
#pragma omp parallel for
    for (long row = 0; row < rows; row++) {
        real *x = logits + row * width;
        vec tops = load(x), sum = splat(0);
        ints places = LANE_NUMBERS;
        for (uint32_t i = 0; i < width; i += LANES) {
            ints is_new = (ints)(load(x + i) > tops);
            places = (places & ~is_new) | ((LANE_NUMBERS + i) & is_new);
            tops = larger(tops, load(x + i));
        }
        int best = 0;
        for (int lane = 1; lane < LANES; lane++) best = tops[lane] > tops[best] ? lane : best;
        const uint32_t place = likeliest[row] = places[best];
        const float top = top_logits[row] = tops[best];
        for (uint32_t i = 0; i < width; i += LANES) {
            vec ratios = power_of_two((load(x + i) - top) * factor);
            ratios = (vec)((ints)ratios & (ints)(LANE_NUMBERS + i != place));
            store(x + i, ratios);
            sum += ratios;
        }
        totals[row] = total(sum);
    }
}

// Adam's update, with bf16 moments. The caller works out the corrections for their bias.
void adam(float *weights, uint16_t *means, uint16_t *squares, const float *gradient, long count,
          double scale, double beta1, double beta2, double step_size, double root_correction,
          double epsilon) {
    const float keep1 = beta1, keep2 = beta2, take1 = 1 - beta1, take2 = 1 - beta2;
#pragma omp parallel for if (count > WORTH_THREADS)
    for (long i = 0; i < count; i += LANES) {
        vec slope = AT(gradient + i) * (float)scale;
        vec mean = widened(*(halves *)(means + i)) * keep1 + slope * take1;
        vec square = widened(*(halves *)(squares + i)) * keep2 + slope * slope * take2;
        vec spread = INTRINSIC(sqrt)(square) * (float)(1 / root_correction) + (float)epsilon;
        AT(weights + i) -= mean / spread * (float)step_size;
        *(halves *)(means + i) = rounded(mean);
        *(halves *)(squares + i) = rounded(square);
    }
}
