// Flash attention over a token tree. A tile's queries lie along the vectors, so keys are read in
// place, and each key has a bit for every query of the tile that sees it.
#include "product.h"

enum { KEYS = 96, LARGEST_HEAD = 256 };

typedef struct {
    const long *starts;  // of each tile's keys
    const long *nodes;
    const uint64_t *seen_by;
    long count, heads, repeats, size;  // queries' nodes; key-value heads; query heads for each
    long constant;                     // leading nodes that need no gradient
    double scale;
} Plan;

// A tile's queries for one key-value head, as rows of a table with one for each node and head.
typedef struct {
    long rows[WIDTH], count, columns;
} Tile;

// Some keys of a tile, and the whole vectors of queries that see any of them.
typedef struct {
    const long *nodes;
    const uint64_t *seen_by;
    long count, first, end;
    bool is_masked, is_constant;
} Keys;

static long tile_count(const Plan *plan) { return parts(plan->count, WIDTH / plan->repeats); }

static Tile tile_of(const Plan *plan, long index, long head) {
    long repeats = plan->repeats, first = index * (WIDTH / repeats);
    Tile tile = {.count = least(WIDTH / repeats, plan->count - first) * repeats};
    tile.columns = parts(tile.count, LANES) * LANES;
    for (long i = 0; i < tile.count; i++)
        tile.rows[i] = ((first + i / repeats) * plan->heads + head) * repeats + i % repeats;
    return tile;
}

static Keys keys_of(const Plan *plan, long index, long start, const Tile *tile) {
    Keys keys = {plan->nodes + start, plan->seen_by + start,
                 least(KEYS, plan->starts[index + 1] - start), .is_constant = true};
    uint64_t any = 0, all = -1;
    for (long i = 0; i < keys.count; i++) {
        any |= keys.seen_by[i], all &= keys.seen_by[i];
        keys.is_constant &= keys.nodes[i] < plan->constant;
    }
    keys.first = __builtin_ctzll(any) / LANES * LANES;
    keys.end = parts(WIDTH - __builtin_clzll(any), LANES) * LANES;
    keys.is_masked = __builtin_popcountll(all) < tile->count;
    return keys;
}

static Matrix rows_of(const Plan *plan, const real *table, long head, Keys keys) {
    return (Matrix){table + head * plan->size, plan->heads * plan->size, keys.nodes};
}

// Each key's row of a table, times each query's column of a panel.
static void by_key(float *result, Matrix rows, const word *panel, Keys keys, long size) {
    product((Product){{result + keys.first, WIDTH, .is_float = true}, rows, 1, panel + keys.first,
                      keys.count, keys.end - keys.first, size / PER_WORD});
}

// Add the keys' rows of a table to each query's column of `sums`, with a panel of weights.
static void add_weighted(float *sums, Matrix rows, const word *weights, Keys keys, long size) {
    word panel[KEYS / PER_WORD * WIDTH] __attribute__((aligned(LINE)));
    for (long at = 0; at < size; at += WIDTH) {
        Matrix part = {(real *)rows.data + at, rows.stride, rows.ids};
        pack_rows(panel, part, keys.count, least(WIDTH, size - at));
        product((Product){{sums + at * WIDTH + keys.first, WIDTH, .is_float = true}, across(panel),
                          WIDTH, weights + keys.first, least(WIDTH, size - at),
                          keys.end - keys.first, parts(keys.count, PER_WORD), .adds = true});
    }
}

// Hide the keys that a query does not see, and the one that may fill the last word.
static void mask(float *scores, Keys keys) {
    for (long query = keys.first; query < keys.end; query += LANES) {
        for (long key = 0; keys.is_masked && key < keys.count; key++) {
            ints seen = (ints)(((uint32_t)(keys.seen_by[key] >> query) >> LANE_NUMBERS & 1) != 0);
            vec *score = &AT(scores + key * WIDTH + query);
            *score = (vec)(((ints)*score & seen) | ((ints)splat(-INFINITY) & ~seen));
        }
        AT(scores + keys.count * WIDTH + query) = splat(-INFINITY);
    }
}

// Write each query's column of `sums`, times its factor, as its row of a table.
static void unpack(real *table, const float *sums, const float *factors, const Tile *tile,
                   long size) {
    for (long query = 0; query < tile->count; query += LANES)
        for (long at = 0; at < size; at += LANES) {
            vec x[LANES];
            UNROLLED for (int i = 0; i < LANES; i++)
                x[i] = AT(sums + (at + i) * WIDTH + query) * AT(factors + query);
            transpose(x);
            for (long i = 0; i < least(LANES, tile->count - query); i++)
                store(table + tile->rows[query + i] * size + at, x[i]);
        }
}

INLINE void prefetch(const real *row, long size) {
    for (long at = 0; at < size; at += LINE / sizeof(real)) __builtin_prefetch(row + at, 0, 2);
}

#define ROOM(name, rows) float name[(rows) * WIDTH] __attribute__((aligned(LINE)))

void attend(real *attended, float *log_sums, const real *queries, const real *key_table,
            const real *value_table, const Plan *plan) {
    const long size = plan->size, tiles = tile_count(plan);
    const float scale = plan->scale * LOG2_E;
#pragma omp parallel for schedule(dynamic)
    for (long job = 0; job < plan->heads * tiles; job++) {
        long head = job / tiles, index = tiles - 1 - job % tiles;
        Tile tile = tile_of(plan, index, head);
        ROOM(panel, LARGEST_HEAD); ROOM(sums, LARGEST_HEAD);
        ROOM(scores, KEYS + 1); ROOM(shares, KEYS); ROOM(tops, 1); ROOM(totals, 1);
        pack_columns(panel, (Matrix){queries, size, tile.rows}, tile.count, size);
        memset(sums, 0, size * WIDTH * sizeof(float));
        for (long query = 0; query < WIDTH; query++) tops[query] = -1e30, totals[query] = 0;

        for (long start = plan->starts[index], end = plan->starts[index + 1]; start < end;
             start += KEYS) {
            Keys keys = keys_of(plan, index, start, &tile);
            by_key(scores, rows_of(plan, key_table, head, keys), panel, keys, size);
            mask(scores, keys);
            for (long query = keys.first; query < keys.end; query += LANES) {
                vec top = splat(-INFINITY), sum = splat(0), x[PER_WORD];
                for (long key = 0; key < keys.count; key += 2)
                    top = larger(top, larger(AT(scores + key * WIDTH + query),
                                             AT(scores + (key + 1) * WIDTH + query)));
                top = larger(top * scale, AT(tops + query));
                for (long key = 0; key < keys.count; key += PER_WORD) {
                    UNROLLED for (int i = 0; i < PER_WORD; i++) {
                        if (query == keys.first && start + KEYS + key + i < end) {
                            long next = (keys.nodes[KEYS + key + i] * plan->heads + head) * size;
                            prefetch(key_table + next, size), prefetch(value_table + next, size);
                        }
                        x[i] = power_of_two(AT(scores + (key + i) * WIDTH + query) * scale - top);
                        sum += x[i];
                    }
                    AT(shares + key / PER_WORD * WIDTH + query) = paired(x);
                }
                vec shrink = power_of_two(AT(tops + query) - top);
                for (long at = 0; at < size; at++) AT(sums + at * WIDTH + query) *= shrink;
                AT(totals + query) = AT(totals + query) * shrink + sum;
                AT(tops + query) = top;
            }
            add_weighted(sums, rows_of(plan, value_table, head, keys), shares, keys, size);
        }
        for (long query = 0; query < tile.count; query++) {
            log_sums[tile.rows[query]] = tops[query] / LOG2_E + logf(totals[query]);
            totals[query] = 1 / totals[query];
        }
        unpack(attended, sums, totals, &tile, size);
    }
}

// Add the queries' packed rows to each key's row of a table of gradients, with these weights.
static void add_to_keys(const Plan *plan, float *table, const real *weights, const word *panels,
                        Keys keys, const Tile *tile) {
    long steps = parts(least(keys.end, tile->count) - keys.first, PER_WORD), size = plan->size;
    for (long at = 0; at < size; at += WIDTH)
        product((Product){{table + at, plan->heads * size, keys.nodes, true},
                          {weights + keys.first, WIDTH}, 1,
                          panels + (at + keys.first) / PER_WORD * WIDTH, keys.count,
                          least(WIDTH, size - at), steps, .adds = true});
}

// Threads that share a head each add to their own of `copies` tables of `table_size` gradients.
void attend_backward(real *to_queries, float *to_keys, float *to_values, long copies,
                     long table_size, const real *gradient, const real *attended,
                     const float *log_sums, const real *queries, const real *key_table,
                     const real *value_table, const Plan *plan) {
    const long size = plan->size;
    const float scale = plan->scale * LOG2_E, score_slope = plan->scale;
#pragma omp parallel for schedule(dynamic)
    for (long job = 0; job < plan->heads * copies; job++)
        for (long index = job % copies; index < tile_count(plan); index += copies) {
            long head = job / copies, own = job % copies * table_size + head * size;
            Tile tile = tile_of(plan, index, head);
            Matrix query_rows = {queries, size, tile.rows}, slope_rows = {gradient, size, tile.rows};
            ROOM(query_columns, LARGEST_HEAD); ROOM(slope_columns, LARGEST_HEAD);
            ROOM(query_panels, LARGEST_HEAD); ROOM(slope_panels, LARGEST_HEAD);
            ROOM(sums, LARGEST_HEAD); ROOM(tops, 1); ROOM(means, 1); ROOM(ones, 1);
            ROOM(scores, KEYS + 1); ROOM(to_shares, KEYS + 1); ROOM(to_scores_panel, KEYS);
            real shares[KEYS * WIDTH], to_scores[KEYS * WIDTH];
            pack_columns(query_columns, query_rows, tile.count, size);
            pack_columns(slope_columns, slope_rows, tile.count, size);
            for (long at = 0; at < size; at += WIDTH) {
                long place = at / PER_WORD * WIDTH, columns = least(WIDTH, size - at);
                pack_rows(query_panels + place, (Matrix){queries + at, size, tile.rows}, tile.count,
                          columns);
                pack_rows(slope_panels + place, (Matrix){gradient + at, size, tile.rows}, tile.count,
                          columns);
            }
            memset(sums, 0, size * WIDTH * sizeof(float));
            for (long query = 0; query < tile.columns; query++) {
                long row = tile.rows[least(query, tile.count - 1)];
                vec sum = splat(0);
                for (long at = row * size; at < (row + 1) * size; at += LANES)
                    sum += load(gradient + at) * load(attended + at);
                means[query] = total(sum), tops[query] = log_sums[row] * LOG2_E, ones[query] = 1;
            }

            for (long start = plan->starts[index]; start < plan->starts[index + 1]; start += KEYS) {
                Keys keys = keys_of(plan, index, start, &tile);
                Matrix key_rows = rows_of(plan, key_table, head, keys);
                by_key(scores, key_rows, query_columns, keys, size);
                by_key(to_shares, rows_of(plan, value_table, head, keys), slope_columns, keys, size);
                mask(scores, keys);
                memset(to_shares + keys.count * WIDTH, 0, WIDTH * sizeof(float));
                for (long key = 0; key < keys.count; key += PER_WORD)
                    for (long query = keys.first; query < keys.end; query += LANES) {
                        vec x[PER_WORD];
                        UNROLLED for (int i = 0; i < PER_WORD; i++) {
                            long at = (key + i) * WIDTH + query;
                            vec share = power_of_two(AT(scores + at) * scale - AT(tops + query));
                            x[i] = share * (AT(to_shares + at) - AT(means + query)) * score_slope;
                            store(shares + at, share);
                            store(to_scores + at, x[i]);
                        }
                        AT(to_scores_panel + key / PER_WORD * WIDTH + query) = paired(x);
                    }
                add_weighted(sums, key_rows, to_scores_panel, keys, size);
                if (keys.is_constant) continue;
                add_to_keys(plan, to_values + own, shares, slope_panels, keys, &tile);
                add_to_keys(plan, to_keys + own, to_scores, query_panels, keys, &tile);
            }
            unpack(to_queries, sums, ones, &tile, size);
        }
}
