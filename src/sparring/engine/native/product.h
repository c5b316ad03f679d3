// One thread's product of small matrices, and the packing of its right-hand side into a panel.
#pragma once
#include "vectors.h"

// A panel has WIDTH words for each step of the sum. A block of the result fills the registers.
enum { WIDTH = 64, BLOCK_ROWS = 6, BLOCK_VECTORS = LANES / 4, LINE = 64 };

// Row i starts `stride` numbers after row i - 1, or, with `ids`, is row ids[i] of a table.
typedef struct {
    const void *data;
    long stride;
    const long *ids;
    bool is_float;  // else it holds `real` numbers
} Matrix;

INLINE char *address(Matrix m, long row, long column) {
    long index = (m.ids ? m.ids[row] : row) * m.stride + column;
    return (char *)m.data + index * (m.is_float ? sizeof(float) : sizeof(real));
}

INLINE Matrix shifted(Matrix m, long row, long column) {
    m.data = address(m, row, column);
    return m;
}

INLINE vec fetch(Matrix m, long row, long column) {
    return m.is_float ? AT(address(m, row, column)) : load((real *)address(m, row, column));
}

// Pack a matrix of up to WIDTH columns whose rows are summed over.
INLINE void pack_rows(word *panel, Matrix m, long rows, long columns) {
    for (long row = 0; row < rows; row += PER_WORD, panel += WIDTH)
        for (long column = 0; column < columns; column += LANES) {
            vec x[PER_WORD];
            UNROLLED for (int i = 0; i < PER_WORD; i++) {
                __builtin_prefetch(address(m, least(row + i + 24, rows - 1), column));
                x[i] = row + i < rows ? fetch(m, row + i, column) : splat(0);
            }
            AT(panel + column) = paired(x);
        }
}

INLINE void transpose(vec *x) {
    UNROLLED for (int size = 1; size < LANES; size *= 2) {
        ints order = LANE_NUMBERS + ((ints)((LANE_NUMBERS & size) != 0) & (LANES - size));
        UNROLLED for (int i = 0; i < LANES; i++) if (!(i & size)) {
            vec a = x[i], b = x[i + size];
            x[i] = __builtin_shuffle(a, b, order);
            x[i + size] = __builtin_shuffle(a, b, order + size);
        }
    }
}

// Pack a matrix of up to WIDTH rows whose columns are summed over. The last row fills its vector.
static void pack_columns(word *panel, Matrix m, long rows, long columns) {
    for (long row = 0; row < rows; row += LANES)
        for (long column = 0; column < columns; column += LANES * PER_WORD) {
            vec x[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) {
                vec *from = (vec *)address(m, least(row + i, rows - 1), column);
                x[i] = m.is_float ? joined(from) : *from;
            }
            transpose(x);
            UNROLLED for (int i = 0; i < LANES; i++)
                AT(panel + (column / PER_WORD + i) * WIDTH + row) = x[i];
        }
}

// A panel as a left-hand side, with a row for each of its columns. Its step is WIDTH.
INLINE Matrix across(const word *panel) { return (Matrix){panel, 1, .is_float = true}; }

typedef struct {
    const char *start, *end;
} Span;

typedef struct {
    Matrix result, left;
    long left_step;  // in words
    const word *right;
    long rows, columns, steps;
    bool adds;       // to the result
    Span *upcoming;  // memory to fetch meanwhile, a line at each step
} Product;

INLINE void block(const Product *p, long row, long column, const int height, const int vectors) {
    const word *left[height], *right = p->right + column;
    const char *upcoming = 0;
    if (p->upcoming && p->upcoming->start < p->upcoming->end) {
        upcoming = p->upcoming->start;
        p->upcoming->start += p->steps * LINE;
    }
    vec sums[BLOCK_ROWS][BLOCK_VECTORS];
    UNROLLED for (int i = 0; i < height; i++) {
        long present = least(row + i, p->rows - 1);
        left[i] = (word *)address(p->left, present, 0);
        if (p->left.ids) {  // which no hardware foresees
            char *later = address(p->left, least(present + 2 * BLOCK_ROWS, p->rows - 1), 0);
            __builtin_prefetch(later), __builtin_prefetch(later + LINE);
        }
        UNROLLED for (int j = 0; j < vectors; j++) {
            sums[i][j] = splat(0);
            if (p->upcoming) __builtin_prefetch(address(p->result, present, column + j * LANES), 1);
        }
    }
    for (long at = 0, end = p->steps * p->left_step; at < end; at += p->left_step, right += WIDTH) {
        if (upcoming) __builtin_prefetch(upcoming += LINE, 0, 2);
        UNROLLED for (int i = 0; i < height; i++) UNROLLED for (int j = 0; j < vectors; j++)
            sums[i][j] = add_product(sums[i][j], splat(left[i][at]), AT(right + j * LANES));
    }
    const bool adds = p->adds, is_float = p->result.is_float;
    UNROLLED for (int i = 0; i < height; i++) if (row + i < p->rows) {
        void *to = address(p->result, row + i, column);
        UNROLLED for (int j = 0; j < vectors; j++) {
            float *wide = (float *)to + j * LANES;
            real *narrow = (real *)to + j * LANES;
            if (adds && is_float) sums[i][j] += AT(wide);
            else if (adds) sums[i][j] += load(narrow);
            if (is_float) AT(wide) = sums[i][j];
            else store(narrow, sums[i][j]);
        }
    }
}

// Columns come in whole vectors. Inlined, it drops the cases that its caller does not have.
INLINE void product(Product p) {
    for (long row = 0; row < p.rows; row += BLOCK_ROWS) {
        long column = 0;
        for (; column + BLOCK_VECTORS * LANES <= p.columns; column += BLOCK_VECTORS * LANES)
            if (p.rows - row > 4) block(&p, row, column, BLOCK_ROWS, BLOCK_VECTORS);
            else if (p.rows - row > 2) block(&p, row, column, 4, BLOCK_VECTORS);
            else block(&p, row, column, 2, BLOCK_VECTORS);
        for (; BLOCK_VECTORS > 2 && column + 2 * LANES <= p.columns; column += 2 * LANES)
            block(&p, row, column, BLOCK_ROWS, 2);
        for (; column < p.columns; column += LANES) block(&p, row, column, BLOCK_ROWS, 1);
    }
}
