#include "brief.h"

static inline int32_t *list_at(const pc_plan *plan, int32_t at) { return (int32_t *)plan + at; }

static bool bind(const pc_executor *e, pc_operand *region) {
    if (region->buffer < 0) return true;
    int block = *list_at(e->program->plan, region->at);
    int64_t offset = e->offsets[region->buffer][block] * e->program->itemsize[region->buffer];
    region->at = offset;
    return region->at == offset;
}

bool pc_brief_of(const pc_executor *e, pc_plan *brief) {
    const pc_program *program = e->program;
    if (e->slices > 1 || e->gateway || program->plan->scratch_buffers) return false;
    memcpy(brief, program->plan, program->plan_nbytes);
    for (pc_step *step = brief->steps; step < brief->steps + brief->step_count; step++) {
        if (step->width > 1) return false;
        if (!step->width) continue;
        int64_t length = e->lengths[step->extent.buffer][*list_at(brief, step->extent.at)];
        if (length * program->itemsize[PC_SCRATCH] >= PC_BRIEF_NBYTES) return false;
        step->extent.at = length * program->itemsize[PC_SCRATCH];
        pc_operand *sources = (pc_operand *)list_at(brief, step->sources_at);
        for (int s = 0; s < step->source_count; s++)
            if (!bind(e, &sources[s])) return false;
        if (!bind(e, &step->into)) return false;
    }
    return true;
}

int pc_run_brief(pc_executor *e, const pc_program *program, const pc_plan *brief, int done, int end,
                 int64_t spin_ns) {
    pc_link *link = &e->link;
    for (; done < end; done++) {
        const pc_step *step = &brief->steps[done];
        const pc_operand *sources = (const pc_operand *)list_at(brief, step->sources_at);
        const int32_t *peers = list_at(brief, step->peers_at);
        pc_cell message = {.signature = e->signature, .nbytes = step->extent.at};
        pc_pass pass = {e->sources, step->source_count, false, {{0}}};

        for (int s = 0; s < pass.count; s++) {
            if (sources[s].buffer >= 0) {
                if (message.nbytes) e->sources[s] = e->buffers[sources[s].buffer] + sources[s].at;
                continue;
            }
            const pc_cell *cell;
            while (!(cell = pc_peek(link, sources[s].at)))
                if (!pc_await(link, spin_ns, 0, 0)) return done;
            if (cell->signature != message.signature || cell->nbytes != message.nbytes) return done;
            if (cell->place > PC_STAGED) return done;
            e->sources[s] = pc_payload(link, sources[s].at, cell);
        }
        if (step->peer_count) {
            while (!pc_has_cells(link, peers, step->peer_count) ||
                   !(pass.targets[1].at = pc_stage(link, &message, peers, 0, 1)))
                if (!pc_await(link, spin_ns, 0, 0)) return done;
        }
        if (message.nbytes) {
            if (step->into.buffer >= 0)
                pass.targets[0].at = e->buffers[step->into.buffer] + step->into.at;
            if (pass.count)
                pc_apply(program, &pass, message.nbytes);
            else
                pc_fill(program, pass.targets[0], message.nbytes);
        }
        if (step->peer_count) pc_publish(link, &message, peers, step->peer_count, NULL);
        for (int s = 0; s < pass.count; s++)
            if (sources[s].buffer == PC_REMOTE) pc_take(link, sources[s].at);
    }
    return done;
}
