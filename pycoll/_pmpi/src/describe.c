/* A call's arguments as an operation: its peers, and how many bytes pass to and from each.
 *
 * Only what MPI calls significant on this rank is read, since the rest may be anything.
 */
#include "layer.h"

/* Datatypes. */

enum { CACHED_TYPES = 256, MOST_NAME_NBYTES = 256, SIZE_BITS = 8 };

/* A handle, and its size above its code. */
static struct {
    word handle;
    int64_t size_and_code;
    double packing; /* seconds for each byte; negative until it is measured */
} cached_types[CACHED_TYPES];

/* `reports.py` has the names of these. Types that a program may mix are alike. */
static TypeCode code_of(const char *name, int64_t size) {
    bool is_pair = strstr(name, "MPI_2") || (strstr(name, "_INT") && !strstr(name, "MPI_INT") &&
                                             !strstr(name, "LONG_LONG_INT"));
    if (strncmp(name, "MPI_", 4) || is_pair || size < 2 || size > 32 || size & (size - 1)) return 0;
    int width = __builtin_ctzll((uint64_t)size);
    if (strstr(name, "COMPLEX")) return (TypeCode)(3 * 6 + width);
    if (strstr(name, "FLOAT") || strstr(name, "DOUBLE") || strstr(name, "REAL"))
        return (TypeCode)(2 * 6 + width);
    if (strstr(name, "UNSIGNED") || strstr(name, "UINT")) return (TypeCode)(6 + width);
    return strstr(name, "INT") || strstr(name, "LONG") || strstr(name, "SHORT") ? (TypeCode)width
                                                                                : 0;
}

/* The older form refuses a type that was made with large counts. */
static bool is_derived(word handle) {
    int64_t unused = 0, types = 0;
    if (calls[Type_get_envelope_c_].real)
        MPI(Type_get_envelope_c, handle, AT(unused), AT(unused), AT(unused), AT(types), AT(unused));
    else
        MPI(Type_get_envelope, handle, AT(unused), AT(unused), AT(types), AT(unused));
    return types;
}

static int64_t size_and_code(word handle) {
    size_t at = mix(0, (uint64_t)handle) % CACHED_TYPES;
    lock();
    int64_t found = cached_types[at].handle == handle ? cached_types[at].size_and_code : -1;
    unlock();
    if (found >= 0) return found;
    int64_t size = 0;
    int length = 0;
    char name[MOST_NAME_NBYTES] = "";
    MPI(Type_size_x, handle, AT(size));
    MPI(Type_get_name, handle, (word)name, AT(length));
    if (!strncmp(name, "MPI_", 4) && is_derived(handle)) name[0] = 0;
    found = size > 0 && size < INT64_MAX >> SIZE_BITS ? size << SIZE_BITS | code_of(name, size) : 0;
    lock();
    cached_types[at].handle = handle, cached_types[at].size_and_code = found;
    cached_types[at].packing = -1;
    unlock();
    return found;
}

static double packing_of(word handle, int64_t size, int64_t count, word comm) {
    size_t at = mix(0, (uint64_t)handle) % CACHED_TYPES;
    lock();
    double found = cached_types[at].handle == handle ? cached_types[at].packing : -1;
    unlock();
    if (found >= 0) return found;
    found = measure_packing(handle, size, count, comm);
    lock();
    if (cached_types[at].handle == handle) cached_types[at].packing = found;
    unlock();
    return found;
}

void forget_type(word handle) {
    lock();
    cached_types[mix(0, (uint64_t)handle) % CACHED_TYPES].handle = 0;
    unlock();
}

/* What has been read of a call's buffers. */
typedef struct {
    const Frame *frame;
    bool is_refused, has_type;
    TypeCode type; /* that all have in common */
    Op *op;        /* which is charged for packing them */
} Reader;

/* The roles of a buffer's count, counts, type and types. */
static const char SENT[] = "nvtw", RECEIVED[] = "NVTW";

/* Of one block, which stands for so many `alike`. */
static int64_t block_nbytes(Reader *reader, const char *roles, int peer, int alike) {
    const Frame *frame = reader->frame;
    const Call *call = frame->call;
    bool is_large = call->flags & LARGE;
    int64_t count = 1;
    if (has(call, roles[0])) {
        count = is_large ? *place_of(frame, roles[0]) : integer(frame, roles[0]);
    } else if (has(call, roles[1])) {
        const void *counts = pointer(frame, roles[1]);
        count = !counts ? -1 : is_large ? ((int64_t *)counts)[peer] : ((int *)counts)[peer];
    }
    reader->is_refused |= count < 0;
    if (count <= 0) return 0;
    word type = has(call, roles[2])        ? as_handle(*place_of(frame, roles[2]))
                : pointer(frame, roles[3]) ? handle_at(pointer(frame, roles[3]), peer)
                                           : 0;
    if (!type || type == layer.abi.null_type) {
        reader->is_refused = true;
        return 0;
    }
    int64_t found = size_and_code(type);
    reader->type = !reader->has_type || reader->type == (TypeCode)found ? (TypeCode)found : 0;
    reader->has_type = true;
    int64_t size = found >> SIZE_BITS, nbytes = (int64_t)((uint64_t)count * (uint64_t)size);
    const Comm *comm = reader->op->comm;
    bool is_alone = call->pattern >= BCAST && comm->members == 1;
    if (layer.times_packing && !(TypeCode)found && !comm->is_hidden && !is_alone) {
        word errors =
            comm->is_window || comm->is_file || !comm->handle ? layer.abi.self : comm->handle;
        reader->op->packing += alike * (double)nbytes * packing_of(type, size, count, errors);
    }
    return nbytes;
}

static int64_t nbytes_of(Reader *reader, const char *roles, int peer) {
    return block_nbytes(reader, roles, peer, 1);
}

int64_t room_of(const Frame *frame, Op *op) {
    return nbytes_of(&(Reader){frame, .op = op}, RECEIVED, 0);
}

/* Ranks. */

static int rank_of(Reader *reader, const Comm *comm, char role) {
    int rank = integer(reader->frame, role);
    if (rank == layer.abi.no_rank) return NONE;
    if (rank == layer.abi.any_source && role == 's') return ANY;
    if (rank == layer.abi.root && role == 'r' && comm->is_inter) return AT_ROOT;
    reader->is_refused |= rank < 0 || (rank >= comm->peers && comm->ranks);
    return rank;
}

static int tag_of(Reader *reader, char role) {
    int tag = integer(reader->frame, role);
    if (tag == layer.abi.any_tag && role == 'G') return ANY;
    reader->is_refused |= tag < 0;
    return tag;
}

static void ask_for_topology(Comm *comm) {
    int kind = UNDEFINED, ins = 0, outs = 0, is_weighted = 0;
    MPI(Topo_test, comm->handle, AT(kind));
    if (kind == layer.abi.cartesian) {
        MPI(Cartdim_get, comm->handle, AT(ins));
        outs = ins *= 2;
    } else if (kind == layer.abi.graph) {
        MPI(Graph_neighbors_count, comm->handle, comm->rank, AT(ins));
        outs = ins;
    } else if (kind == layer.abi.distributed_graph) {
        MPI(Dist_graph_neighbors_count, comm->handle, AT(ins), AT(outs), AT(is_weighted));
    } else {
        return;
    }
    int *sources = allocate(2 * sizeof(int) * (size_t)(ins + outs + 1)), *dests = sources + ins;
    int *weights = dests + outs;
    if (kind == layer.abi.distributed_graph) {
        MPI(Dist_graph_neighbors, comm->handle, ins, (word)sources, (word)weights, outs,
            (word)dests, (word)(weights + ins));
    } else {
        if (kind == layer.abi.graph)
            MPI(Graph_neighbors, comm->handle, comm->rank, ins, (word)sources);
        for (int at = 0; kind == layer.abi.cartesian && at < ins; at += 2)
            MPI(Cart_shift, comm->handle, at / 2, 1, AT(sources[at]), AT(sources[at + 1]));
        memcpy(dests, sources, sizeof(int) * (size_t)ins);
    }
    comm->sources = sources, comm->dests = dests, comm->outs = outs, comm->ins = ins;
}

/* The ranks of a window's group, as the world numbers them. */
static void read_group(const Frame *frame, Op *op) {
    word group = as_handle(*place_of(frame, 'p'));
    MPI(Group_size, group, AT(op->outs));
    op->dests = allocate(2 * sizeof(int) * (size_t)op->outs);
    int *order = op->dests + op->outs;
    for (int rank = 0; rank < op->outs; rank++) order[rank] = rank;
    if (op->outs)
        MPI(Group_translate_ranks, group, op->outs, (word)order, layer.world_group,
            (word)op->dests);
}

/* Collectives. */

static bool is_in_place(const Frame *frame, char role) {
    return has(frame->call, role) && *place_of(frame, role) == layer.abi.in_place;
}

static void open_pairs(Op *op, int outs, int ins) {
    size_t count = (size_t)(outs + ins);
    op->outs = outs, op->ins = ins;
    op->to = allocate(sizeof(int64_t) * count), op->from = op->to + outs;
    op->dests = allocate(sizeof(int) * count), op->sources = op->dests + outs;
    for (int at = 0; at < outs + ins; at++) {
        op->to[at] = -1;
        op->dests[at] = at < outs ? at : at - outs;
    }
}

static void describe_neighbours(Reader *reader, Op *op) {
    Comm *comm = op->comm;
    if (comm->ins < 0) ask_for_topology(comm);
    if ((reader->is_refused = comm->ins < 0)) return;
    open_pairs(op, comm->outs, comm->ins);
    for (int at = 0; at < op->outs; at++)
        if ((op->dests[at] = comm->dests[at]) >= 0) {
            op->to[at] = nbytes_of(reader, SENT, at);
            op->nbytes = op->to[at] + (op->call->pattern == NEIGHBOR_ALLTOALL ? op->nbytes : 0);
        }
    for (int at = 0; at < op->ins; at++)
        if ((op->sources[at] = comm->sources[at]) >= 0)
            op->from[at] = nbytes_of(reader, RECEIVED, at);
    reader->type = 0; /* each edge may have its own */
}

/* Where only the two ends of each transfer know its size. */
static void describe_pairs(Reader *reader, Op *op) {
    const Comm *comm = op->comm;
    Pattern pattern = op->call->pattern;
    bool spreads = pattern == BCAST || pattern == SCATTER, is_rooted = has(op->call, 'r');
    bool is_root = comm->is_inter ? op->root == AT_ROOT : op->root == comm->rank;
    bool is_sized = pattern != BARRIER && pattern != REDUCE_SCATTER;
    bool keeps_own = is_in_place(reader->frame, spreads ? 'B' : 'b');
    const char *sent = keeps_own && pattern == ALLTOALL ? RECEIVED : SENT;
    const char *received = has(op->call, 'B') ? RECEIVED : SENT;
    open_pairs(op, comm->peers, comm->peers);
    for (int peer = 0; peer < comm->peers; peer++) {
        if (is_rooted && is_root && keeps_own && peer == comm->rank) continue;
        if (!is_rooted || (spreads ? is_root : peer == op->root))
            op->to[peer] = is_sized ? nbytes_of(reader, sent, peer) : 0;
        if (!is_rooted || (spreads ? peer == op->root : is_root))
            op->from[peer] = is_sized ? nbytes_of(reader, received, peer) : 0;
        int64_t own = spreads && !(is_root && comm->is_inter) ? op->from[peer] : op->to[peer];
        if (own > 0) op->nbytes = own + (pattern == ALLTOALL ? op->nbytes : 0);
    }
    /* Types are compared with the root's, or rank 0's, so that needs data to pass between them. */
    bool is_linked = is_root || (!is_rooted && !comm->rank) ||
                     op->to[is_rooted && op->root >= 0 ? op->root : 0] > 0 ||
                     op->from[is_rooted && op->root >= 0 ? op->root : 0] > 0;
    if (comm->is_inter || !is_linked) reader->type = 0;
}

/* Where every rank knows every size. */
static void describe_blocks(Reader *reader, Op *op) {
    const Call *call = op->call;
    const Comm *comm = op->comm;
    Pattern pattern = call->pattern;
    bool is_root = op->root == comm->rank, keeps_own = is_in_place(reader->frame, 'b');
    bool by_receive = pattern == ALLGATHER || pattern == ALLTOALL ||
                      (pattern == GATHER && is_root) || (pattern == SCATTER && !is_root);
    const char *roles = by_receive ? RECEIVED : SENT;
    if (has(call, roles[1])) {
        op->blocks = allocate(sizeof(int64_t) * (size_t)comm->size);
        for (int peer = 0; peer < comm->size; peer++)
            op->nbytes += op->blocks[peer] = nbytes_of(reader, roles, peer);
        if (pattern == ALLGATHER) op->nbytes = op->blocks[comm->rank];
    } else {
        bool has_one_for_each = pattern == ALLTOALL || pattern == REDUCE_SCATTER;
        bool has_all = has_one_for_each || pattern == ALLGATHER ||
                       (is_root && (pattern == GATHER || pattern == SCATTER));
        op->block = block_nbytes(reader, roles, 0, has_all ? comm->size : 1);
        op->nbytes = op->block * (has_one_for_each ? comm->size : 1);
    }
    /* What a rank sends must be what it would itself receive. */
    if (by_receive && pattern != SCATTER && !keeps_own) {
        int64_t own = op->blocks ? op->blocks[comm->rank] : op->block;
        int64_t sent = block_nbytes(reader, SENT, 0, pattern == ALLTOALL ? comm->size : 1);
        if (sent != own) *(op->blocks ? &op->blocks[comm->rank] : &op->block) = sent;
    }
}

static void describe_collective(Reader *reader, Op *op) {
    const Call *call = op->call;
    Pattern pattern = call->pattern;
    if (has(call, 'r')) op->root = rank_of(reader, op->comm, 'r');
    reader->is_refused |= has(call, 'r') && op->root == NONE && !op->comm->is_inter;
    if (has(call, 'o') && !(has(call, 'r') && op->comm->is_inter)) {
        word given = as_handle(*place_of(reader->frame, 'o'));
        for (op->op = 0; op->op < OPS && layer.abi.ops[op->op] != given;) op->op++;
        reader->is_refused |= given == layer.abi.null_op;
    }
    if (reader->is_refused || !op->comm->ranks) return;
    bool is_ragged = has(call, 'v') || has(call, 'V');
    if (pattern == NEIGHBOR_ALLGATHER || pattern == NEIGHBOR_ALLTOALL)
        describe_neighbours(reader, op);
    else if (op->comm->is_inter || (is_ragged && pattern != ALLGATHER && pattern != REDUCE_SCATTER))
        describe_pairs(reader, op);
    else if (pattern != BARRIER)
        describe_blocks(reader, op);
    op->type = reader->type;
}

bool describe(const Frame *frame, Op *op) {
    const Call *call = op->call;
    Reader reader = {frame, .op = op};
    op->dest = op->source = op->root = op->op = NONE;
    if (call->pattern == BARRIER || call->pattern >= BCAST) {
        describe_collective(&reader, op);
        return !reader.is_refused;
    }
    if (has(call, 'd')) op->dest = rank_of(&reader, op->comm, 'd');
    if (has(call, 's')) op->source = rank_of(&reader, op->comm, 's');
    if (has(call, 'g') && has(call, 'd')) op->send_tag = tag_of(&reader, 'g');
    if (has(call, 'G')) op->receive_tag = tag_of(&reader, 'G');
    if (has(call, 't') && (op->dest >= 0 || !has(call, 'd')))
        op->nbytes = nbytes_of(&reader, SENT, 0);
    if (has(call, 'T') && op->source != NONE) {
        int64_t room = nbytes_of(&reader, RECEIVED, 0);
        if (!has(call, 'd')) op->nbytes = room;
    }
    if (has(call, 'p') && layer.observes) read_group(frame, op);
    return !reader.is_refused;
}
