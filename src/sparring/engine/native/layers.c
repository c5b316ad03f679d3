// A decoder layer without a gradient, in the two halves on either side of its attention.
#include "multiply.c"
#include "pointwise.c"

enum { QUERY, KEY, VALUE, OUTPUT, GATE, UP, DOWN, LINEARS };
enum { BEFORE_ATTENTION, BEFORE_MLP, OF_QUERIES, OF_KEYS, NORMS };

typedef struct {
    const void *weight;
    long stride, is_float, form, depth, width;
    const float *bias;
} Linear;

typedef struct {
    const float *weight;
    double epsilon;
} Norm;

typedef struct {
    Linear linears[LINEARS];  // UP has no weight where GATE is both
    Norm norms[NORMS];        // nor have those of heads, in most models
    long head_size;
    double residual_scale;
} Layer;

typedef struct {
    real *outputs[LINEARS], *rotated[2], *normed, *gated;
    long rows;
} Room;

static void apply(const Layer *layer, const Room *room, int which, const real *inputs) {
    const Linear l = layer->linears[which];
    real *outputs = room->outputs[which];
    for (long row = 0; l.bias && row < room->rows; row++)
        for (long i = 0; i < l.width; i += LANES) store(outputs + row * l.width + i, AT(l.bias + i));
    multiply(outputs, l.width, false, l.bias != 0, inputs, l.depth, PLAIN, l.weight, l.stride,
             l.is_float, l.form, room->rows, l.depth, l.width);
}

static void apply_norm(const Layer *layer, const Room *room, int which, const float *hidden) {
    const Norm norm = layer->norms[which];
    normalize(room->normed, 0, hidden, norm.weight, norm.epsilon, room->rows,
              layer->linears[QUERY].depth);
}

static void add_residual(float *sums, const float *hidden, const Layer *layer, const Room *room,
                         int which) {
    const long count = room->rows * layer->linears[which].width;
#pragma omp parallel for if (count > WORTH_THREADS)
    for (long i = 0; i < count; i += LANES)
        AT(sums + i) = AT(hidden + i) + load(room->outputs[which] + i) * (float)layer->residual_scale;
}

void before_attention(const Layer *layer, const Room *room, const float *hidden,
                      const float *cosines, const float *sines) {
    const long size = layer->head_size;
    apply_norm(layer, room, BEFORE_ATTENTION, hidden);
    for (int which = QUERY; which <= VALUE; which++) apply(layer, room, which, room->normed);
    for (int which = QUERY; which <= KEY; which++) {
        const long heads = layer->linears[which].width / size;
        const Norm norm = layer->norms[OF_QUERIES + which];
        real *rotated = room->rotated[which], *outputs = room->outputs[which];
        if (norm.weight)
            normalize_rows(rotated, 0, (Matrix){outputs, size}, norm.weight, norm.epsilon,
                           room->rows * heads);
        rotate(rotated, norm.weight ? rotated : outputs, cosines, sines, false, room->rows, heads,
               size);
    }
}

void after_attention(const Layer *layer, const Room *room, const float *hidden,
                     const real *attended, float *result) {
    const long width = layer->linears[DOWN].depth;
    const bool is_split = layer->linears[UP].weight;
    apply(layer, room, OUTPUT, attended);
    add_residual(result, hidden, layer, room, OUTPUT);
    apply_norm(layer, room, BEFORE_MLP, result);
    apply(layer, room, GATE, room->normed);
    if (is_split) apply(layer, room, UP, room->normed);
    gate(room->gated, room->outputs[GATE], is_split ? room->outputs[UP] : room->outputs[GATE] + width,
         layer->linears[GATE].width, room->rows, width);
    apply(layer, room, DOWN, room->gated);
    add_residual(result, result, layer, room, DOWN);
}
