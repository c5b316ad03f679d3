// Matrix products that read fp32 weights and add to fp32 gradients, with no copy of either.
#include "product.h"

enum Form { PLAIN, TRANSPOSED, PACKED };
enum { DEPTH = 512 * PER_WORD * PER_WORD };  // so that a panel stays in the second-level cache

// Pack the part of a [depth, width] matrix that starts at `start` and `column`.
static void pack_part(word *panel, Matrix m, long form, long start, long count, long column,
                      long width) {
    long columns = least(WIDTH, width - column);
    if (form == TRANSPOSED) pack_columns(panel, shifted(m, column, start), columns, count);
    else pack_rows(panel, shifted(m, start, column), count, columns);
}

void pack(word *panels, const void *data, long stride, long is_float, long form, long depth,
          long width) {
    Matrix m = {data, stride, .is_float = is_float};
#pragma omp parallel for
    for (long column = 0; column < width; column += WIDTH)
        pack_part(panels + column * parts(depth, PER_WORD), m, form, 0, depth, column, width);
}

// [height, depth] times [depth, width]. A packed left-hand side is packed from its transpose.
void multiply(void *result, long result_stride, long result_is_float, long adds, const void *left,
              long left_stride, long left_form, const void *right, long right_stride,
              long right_is_float, long right_form, long height, long depth, long width) {
    if (!height) return;
    Matrix results = {result, result_stride, .is_float = result_is_float};
    Matrix lefts = {left, left_stride}, rights = {right, right_stride, .is_float = right_is_float};
    long group = left_form == PACKED ? WIDTH : 4 * BLOCK_ROWS, groups = parts(height, group);
    long all = groups * parts(width, WIDTH), steps = parts(depth, PER_WORD);
#pragma omp parallel
    {
        word room[DEPTH / PER_WORD * WIDTH] __attribute__((aligned(LINE)));
        long threads = omp_get_num_threads(), thread = omp_get_thread_num();
        long first = all * thread / threads, end = all * (thread + 1) / threads;
        for (long panel = first / groups; panel * groups < end; panel++) {
            long column = panel * WIDTH, from = first > panel * groups ? first % groups * group : 0;
            long to = least(height, (end - panel * groups) * group);
            // The next panel's weights are fetched from memory while this one's are multiplied.
            Span next = {0};
            if (right_form == PACKED)
                next = (Span){(char *)((word *)right + (column + WIDTH) * steps),
                              (char *)((word *)right + (column + 2 * WIDTH) * steps)};
            if (right_form == TRANSPOSED)
                next = (Span){address(rights, column + WIDTH, 0),
                              address(rights, column + 2 * WIDTH, 0)};
            for (long start = 0, step = 0; start < depth; start += DEPTH, step += DEPTH / PER_WORD) {
                long count = least(DEPTH, depth - start);
                const word *packed = (word *)right + column * steps + step * WIDTH;
                if (right_form != PACKED) {
                    pack_part(room, rights, right_form, start, count, column, width);
                    packed = room;
                }
                for (long row = from; row < to; row += group) {
                    Product p = {shifted(results, row, column), shifted(lefts, row, start), 1,
                                 packed, least(group, height - row), least(WIDTH, width - column),
                                 parts(count, PER_WORD), adds || start, &next};
                    if (left_form == PACKED) {
                        p.left = across((word *)left + row * steps + step * WIDTH);
                        p.left_step = WIDTH;
                    }
                    product(p);
                }
            }
        }
    }
}
