/* The 8-bit kernels, as Python calls them. A `team_` function is called by every thread of a team. */
#include "choice.h"
#include "decoder.h"
#include "pool.h"
#include "windows.h"

typedef struct {
    const Matrix *matrix, *down;
    const float *x;
    Group *scratch;
    long rows;
    Target target;
} Product;

static void pack_job(Team *team, void *arguments) {
    const Product *p = arguments;
    team_pack(team, p->matrix, p->x);
}

void pack(const Matrix *m, const float *weights, long threads) { run(pack_job, &(Product){m, .x = weights}, threads); }

static void product_job(Team *team, void *arguments) {
    const Product *p = arguments;
    if (p->down) team_feed_forward(team, p->matrix, p->down, p->x, p->scratch, p->rows, p->target);
    else team_linear(team, p->matrix, p->x, p->scratch, p->rows, p->target);
}

void linear(const Matrix *m, const float *x, float *y, Group *scratch, long rows, long activation, long add,
            long threads) {
    run(product_job, &(Product){m, NULL, x, scratch, rows, {y, add, activation}}, threads);
}

void feed_forward(const Matrix *up, const Matrix *down, const float *x, float *y, Group *scratch, long rows,
                  long activation, long threads) {
    run(product_job, &(Product){up, down, x, scratch, rows, {y, 1, activation}}, threads);
}

static void full_attention_job(Team *team, void *attention) { team_full_attention(team, attention); }

void full_attention(Attention *attention, long threads) { run(full_attention_job, attention, threads); }

typedef struct {
    const Matrix *qkv, *out;
    float *x;
    const Attention *attention;
} AddedAttention;

static void add_attention_job(Team *team, void *arguments) {
    const AddedAttention *s = arguments;
    team_add_attention(team, s->qkv, s->out, s->x, s->attention);
}

void add_attention(const Matrix *qkv, const Matrix *out, float *x, const Attention *attention, long threads) {
    run(add_attention_job, &(AddedAttention){qkv, out, x, attention}, threads);
}

static void window_attention_job(Team *team, void *windows) { team_window_attention(team, windows); }

void window_attention(Windows *windows, long threads) { run(window_attention_job, windows, threads); }

typedef struct {
    const Paging *paging;
    const float *q, *k, *v;
    float *y;
    long layer, stride, heads;
} PagedAttention;

static void paged_attention_job(Team *team, void *arguments) {
    const PagedAttention *a = arguments;
    SHARE(t, a->paging->tokens, 32) store_token(a->paging, a->layer, t, a->k + t * a->stride, a->v + t * a->stride);
    team_paged_attention(team, a->paging, a->layer, a->q, a->y, a->stride, a->heads);
}

void paged_attention(const Paging *p, long layer, const float *q, const float *k, const float *v, float *y,
                     long stride, long heads, long threads) {
    run(paged_attention_job, &(PagedAttention){p, q, k, v, y, layer, stride, heads}, threads);
}

typedef struct {
    const Layer *layers;
    const Paging *paging;
    Pass *pass;
} Decoding;

static void decode_job(Team *team, void *arguments) {
    const Decoding *d = arguments;
    team_decode(team, d->layers, d->paging, d->pass);
}

void decode(const Layer *layers, const Paging *p, Pass *pass, long threads) {
    pass->last_layer = pass->layers - 1;
    run(decode_job, &(Decoding){layers, p, pass}, threads);
}

static void choose_job(Team *team, void *choice) { team_choose(team, choice); }

void choose(Choice *choice, long threads) { run(choose_job, choice, choice->rows > 2 ? threads : 1); }
