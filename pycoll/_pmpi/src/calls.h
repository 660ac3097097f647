/* The table of the calls that the layer sees. Each row also stands for its large-count form.
 *
 * CALL(symbol, mpi4py's name, pattern, flags, roles). `roles` has a letter for each argument:
 *
 *   C  communicator, window or file   P  a pointer to one   c x y  a new one of each
 *   b n t  send buffer, count, type   v w  its counts and types for each peer
 *   B N T  the same for the receive   V W
 *   d g  destination and its tag      s G  source and its tag      r root   o op   p group
 *   R  new request   q  requests   k  their number   h  one by value   m  message
 *   S  statuses   f  flag   i  index   u  how many are done   j  their indices   _  any other
 */
/* clang-format off */

#define SEND(Name, Iname, flags) \
    CALL(Name, #Name, MESSAGE, flags, "_ntdgC") \
    CALL(Iname, #Iname, MESSAGE, flags, "_ntdgCR") \
    CALL(Name##_init, #Name "_init", MESSAGE, (flags) | PERSISTENT, "_ntdgCR")

SEND(Send, Isend, 0)
SEND(Ssend, Issend, SYNCHRONOUS)
SEND(Bsend, Ibsend, BUFFERED)
SEND(Rsend, Irsend, 0)
CALL(Recv, "Recv", MESSAGE, 0, "_NTsGCS")
CALL(Irecv, "Irecv", MESSAGE, 0, "_NTsGCR")
CALL(Recv_init, "Recv_init", MESSAGE, PERSISTENT, "_NTsGCR")
CALL(Sendrecv, "Sendrecv", MESSAGE, 0, "_ntdg_NTsGCS")
CALL(Isendrecv, "Isendrecv", MESSAGE, 0, "_ntdg_NTsGCR")
CALL(Sendrecv_replace, "Sendrecv_replace", MESSAGE, 0, "_ntdgsGCS")
CALL(Isendrecv_replace, "Isendrecv_replace", MESSAGE, 0, "_ntdgsGCR")
CALL(Probe, "Probe", PROBE, 0, "sGCS")
CALL(Iprobe, "Iprobe", PROBE, POLLS, "sGCfS")
CALL(Mprobe, "Mprobe", PROBE, 0, "sGCmS")
CALL(Improbe, "Improbe", PROBE, POLLS, "sGCfmS")
CALL(Mrecv, "Message.Recv", MATCHED, 0, "_NTmS")
CALL(Imrecv, "Message.Irecv", MATCHED, 0, "_NTmR")
CALL(Psend_init, "Psend_init", PARTITIONED, PERSISTENT, "______C_R")
CALL(Precv_init, "Precv_init", PARTITIONED, PERSISTENT, "______C_R")
CALL(Pready, "Pready", OTHER, 0, "__")
CALL(Pready_range, "Pready_range", OTHER, 0, "___")
CALL(Pready_list, "Pready_list", OTHER, 0, "___")
CALL(Parrived, "Parrived", OTHER, POLLS, "__f")
CALL(Buffer_detach, "Detach_buffer", OTHER, 0, "__")

CALL(Wait, "Wait", COMPLETE, 0, "qS")
CALL(Waitall, "Waitall", COMPLETE, 0, "kqS")
CALL(Waitany, "Waitany", COMPLETE, 0, "kqiS")
CALL(Waitsome, "Waitsome", COMPLETE, 0, "kqujS")
CALL(Test, "Test", COMPLETE, POLLS, "qfS")
CALL(Testall, "Testall", COMPLETE, POLLS, "kqfS")
CALL(Testany, "Testany", COMPLETE, POLLS, "kqifS")
CALL(Testsome, "Testsome", COMPLETE, POLLS, "kqujS")
CALL(Request_get_status, "Get_status", COMPLETE, POLLS | KEEPS, "hfS")
CALL(Request_get_status_all, "Get_status_all", COMPLETE, POLLS | KEEPS, "kqfS")
CALL(Request_get_status_any, "Get_status_any", COMPLETE, POLLS | KEEPS, "kqifS")
CALL(Request_get_status_some, "Get_status_some", COMPLETE, POLLS | KEEPS, "kqujS")
CALL(Start, "Start", START, 0, "q")
CALL(Startall, "Startall", START, 0, "kq")
CALL(Cancel, "Cancel", CANCEL, 0, "q")
CALL(Request_free, "Request.Free", RELEASE, 0, "q")

#define COLLECTIVE(Name, Iname, pattern, roles) \
    CALL(Name, #Name, pattern, 0, roles) \
    CALL(Iname, #Iname, pattern, 0, roles "R") \
    CALL(Name##_init, #Name "_init", pattern, PERSISTENT, roles "_R")

COLLECTIVE(Barrier, Ibarrier, BARRIER, "C")
COLLECTIVE(Bcast, Ibcast, BCAST, "_ntrC")
COLLECTIVE(Gather, Igather, GATHER, "bntBNTrC")
COLLECTIVE(Gatherv, Igatherv, GATHER, "bntBV_TrC")
COLLECTIVE(Scatter, Iscatter, SCATTER, "bntBNTrC")
COLLECTIVE(Scatterv, Iscatterv, SCATTER, "bv_tBNTrC")
COLLECTIVE(Allgather, Iallgather, ALLGATHER, "bntBNTC")
COLLECTIVE(Allgatherv, Iallgatherv, ALLGATHER, "bntBV_TC")
COLLECTIVE(Alltoall, Ialltoall, ALLTOALL, "bntBNTC")
COLLECTIVE(Alltoallv, Ialltoallv, ALLTOALL, "bv_tBV_TC")
COLLECTIVE(Alltoallw, Ialltoallw, ALLTOALL, "bv_wBV_WC")
COLLECTIVE(Reduce, Ireduce, REDUCE, "__ntorC")
COLLECTIVE(Allreduce, Iallreduce, ALLREDUCE, "__ntoC")
COLLECTIVE(Scan, Iscan, SCAN, "__ntoC")
COLLECTIVE(Exscan, Iexscan, EXSCAN, "__ntoC")
COLLECTIVE(Reduce_scatter, Ireduce_scatter, REDUCE_SCATTER, "__vtoC")
COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, REDUCE_SCATTER, "__ntoC")
COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, NEIGHBOR_ALLGATHER, "_nt_NTC")
COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, NEIGHBOR_ALLGATHER, "_nt_V_TC")
COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, NEIGHBOR_ALLTOALL, "_nt_NTC")
COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, NEIGHBOR_ALLTOALL, "_v_t_V_TC")
COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, NEIGHBOR_ALLTOALL, "_v_w_V_WC")

CALL(Comm_dup, "Dup", CREATE, COPIES, "Cc")
CALL(Comm_dup_with_info, "Dup", CREATE, COPIES, "C_c")
CALL(Comm_idup, "Idup", CREATE, COPIES, "CcR")
CALL(Comm_idup_with_info, "Idup", CREATE, COPIES, "C_cR")
CALL(Comm_split, "Split", CREATE, 0, "C__c")
CALL(Comm_split_type, "Split_type", CREATE, 0, "C___c")
CALL(Comm_create, "Create", CREATE, 0, "C_c")
CALL(Cart_create, "Create_cart", CREATE, 0, "C____c")
CALL(Cart_sub, "Sub", CREATE, 0, "C_c")
CALL(Graph_create, "Create_graph", CREATE, 0, "C____c")
CALL(Dist_graph_create, "Create_dist_graph", CREATE, 0, "C_______c")
CALL(Dist_graph_create_adjacent, "Create_dist_graph_adjacent", CREATE, 0, "C________c")
CALL(Intercomm_merge, "Merge", CREATE, 0, "C_c")
CALL(Intercomm_create, "Create_intercomm", CREATE, APART, "C____c")
CALL(Comm_create_group, "Create_group", JOIN, APART, "C_gc")
CALL(Comm_create_from_group, "Create_from_group", JOIN, APART, "____c")
CALL(Intercomm_create_from_groups, "Create_from_groups", JOIN, APART, "_______c")
CALL(Comm_spawn, "Spawn", CREATE, OUTSIDE, "_____Cc_")
CALL(Comm_spawn_multiple, "Spawn_multiple", CREATE, OUTSIDE, "______Cc_")
CALL(Comm_accept, "Accept", CREATE, OUTSIDE, "___Cc")
CALL(Comm_connect, "Connect", CREATE, OUTSIDE, "___Cc")
CALL(Comm_join, "Join", JOIN, OUTSIDE, "_c")
CALL(Comm_free, "Free", FREE, 0, "P")
CALL(Comm_disconnect, "Disconnect", FREE, 0, "P")

#define WINDOW(symbol, name, pattern, flags, roles) \
    CALL(symbol, "Win." name, pattern, (flags) | OF_WINDOW, roles)

CALL(Win_create, "Win.Create", CREATE, COPIES, "____Cx")
CALL(Win_create_dynamic, "Win.Create_dynamic", CREATE, COPIES, "_Cx")
CALL(Win_allocate, "Win.Allocate", CREATE, COPIES, "___C_x")
CALL(Win_allocate_shared, "Win.Allocate_shared", CREATE, COPIES, "___C_x")
WINDOW(Win_free, "Free", FENCE, 0, "P")
WINDOW(Win_fence, "Fence", FENCE, 0, "_C")
WINDOW(Put, "Put", PUT, 0, "_ntd___C")
WINDOW(Rput, "Rput", PUT, 0, "_ntd___CR")
WINDOW(Accumulate, "Accumulate", PUT, 0, "_ntd____C")
WINDOW(Raccumulate, "Raccumulate", PUT, 0, "_ntd____CR")
WINDOW(Get, "Get", GET, 0, "_ntd___C")
WINDOW(Rget, "Rget", GET, 0, "_ntd___CR")
WINDOW(Get_accumulate, "Get_accumulate", GET, 0, "____ntd____C")
WINDOW(Rget_accumulate, "Rget_accumulate", GET, 0, "____ntd____CR")
WINDOW(Fetch_and_op, "Fetch_and_op", GET, 0, "__td__C")
WINDOW(Compare_and_swap, "Compare_and_swap", GET, 0, "___td_C")
WINDOW(Win_lock, "Lock", OTHER, 0, "___C")
WINDOW(Win_lock_all, "Lock_all", OTHER, 0, "_C")
WINDOW(Win_unlock, "Unlock", FLUSH, 0, "dC")
WINDOW(Win_unlock_all, "Unlock_all", FLUSH, 0, "C")
WINDOW(Win_flush, "Flush", FLUSH, 0, "dC")
WINDOW(Win_flush_all, "Flush_all", FLUSH, 0, "C")
WINDOW(Win_flush_local, "Flush_local", FLUSH_LOCAL, 0, "dC")
WINDOW(Win_flush_local_all, "Flush_local_all", FLUSH_LOCAL, 0, "C")
WINDOW(Win_post, "Post", EXPOSE, 0, "p_C")
WINDOW(Win_start, "Start", ACCESS, 0, "p_C")
WINDOW(Win_complete, "Complete", END_ACCESS, 0, "C")
WINDOW(Win_wait, "Wait", END_EXPOSURE, 0, "C")
WINDOW(Win_test, "Test", END_EXPOSURE, POLLS, "Cf")

#define FILE_CALL(symbol, name, pattern, roles) CALL(File_##symbol, "File." name, pattern, OF_FILE, roles)
#define FILE_ACCESS(verb, Verb) \
    FILE_CALL(verb, Verb, OTHER, "C_nt_") \
    FILE_CALL(verb##_at, Verb "_at", OTHER, "C__nt_") \
    FILE_CALL(verb##_shared, Verb "_shared", OTHER, "C_nt_") \
    FILE_CALL(i##verb, "I" #verb, OTHER, "C_ntR") \
    FILE_CALL(i##verb##_at, "I" #verb "_at", OTHER, "C__ntR") \
    FILE_CALL(i##verb##_shared, "I" #verb "_shared", OTHER, "C_ntR") \
    FILE_CALL(verb##_all, Verb "_all", FILE_TRANSFER, "C_nt_") \
    FILE_CALL(verb##_at_all, Verb "_at_all", FILE_TRANSFER, "C__nt_") \
    FILE_CALL(verb##_ordered, Verb "_ordered", FILE_TRANSFER, "C_nt_") \
    FILE_CALL(i##verb##_all, "I" #verb "_all", FILE_TRANSFER, "C_ntR") \
    FILE_CALL(i##verb##_at_all, "I" #verb "_at_all", FILE_TRANSFER, "C__ntR") \
    FILE_CALL(verb##_all_begin, Verb "_all_begin", FILE_TRANSFER, "C_nt") \
    FILE_CALL(verb##_at_all_begin, Verb "_at_all_begin", FILE_TRANSFER, "C__nt") \
    FILE_CALL(verb##_ordered_begin, Verb "_ordered_begin", FILE_TRANSFER, "C_nt") \
    FILE_CALL(verb##_all_end, Verb "_all_end", OTHER, "C__") \
    FILE_CALL(verb##_at_all_end, Verb "_at_all_end", OTHER, "C__") \
    FILE_CALL(verb##_ordered_end, Verb "_ordered_end", OTHER, "C__")

CALL(File_open, "File.Open", CREATE, COPIES, "C___y")
FILE_CALL(close, "Close", FILE_CHANGE, "P")
FILE_CALL(set_view, "Set_view", FILE_CHANGE, "C_____")
FILE_CALL(set_size, "Set_size", FILE_CHANGE, "C_")
FILE_CALL(preallocate, "Preallocate", FILE_CHANGE, "C_")
FILE_CALL(set_atomicity, "Set_atomicity", FILE_CHANGE, "C_")
FILE_CALL(seek_shared, "Seek_shared", FILE_CHANGE, "C__")
FILE_CALL(set_info, "Set_info", FILE_CHANGE, "C_")
FILE_CALL(sync, "Sync", FILE_CHANGE, "C")
FILE_ACCESS(read, "Read")
FILE_ACCESS(write, "Write")

CALL(Init, "Init", UPKEEP, 0, "__")
CALL(Init_thread, "Init_thread", UPKEEP, 0, "____")
CALL(Query_thread, "Query_thread", UPKEEP, 0, "_")
CALL(Finalize, "Finalize", UPKEEP, 0, "")
CALL(Pcontrol, "Pcontrol", UPKEEP, 0, "_")
CALL(Comm_set_name, "Set_name", UPKEEP, 0, "C_")
CALL(Type_free, "Datatype.Free", UPKEEP, 0, "_")

#undef SEND
#undef COLLECTIVE
#undef WINDOW
#undef FILE_CALL
#undef FILE_ACCESS
