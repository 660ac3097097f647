/* Calls of a few cache lines, where working out addresses takes longer than moving the data.
 *
 * A brief is a copy of a plan that is bound to one layout, for as long as calls repeat it. In it,
 * the `at` of a region is its offset in bytes, and the `at` of an extent is the step's bytes.
 * It sends the executor's messages, and leaves to the executor whatever is unusual.
 */
#ifndef PYCOLL_BRIEF_H
#define PYCOLL_BRIEF_H

#include "executor.h"

/* Write the brief of the call that pc_start has just begun, in `plan_nbytes` at `brief`. False if
 * the call is not short and simple enough. */
bool pc_brief_of(const pc_executor *executor, pc_plan *brief);

/* Run from step `done` up to step `end`, with no wait longer than the spin, and return the step
 * that it reached. pc_run can go on from there. */
int pc_run_brief(pc_executor *executor, const pc_program *program, const pc_plan *brief, int done,
                 int end, int64_t spin_ns);

#endif
