//! The queues of requests for GPUs that the servers of a store share.
