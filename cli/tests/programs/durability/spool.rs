//! What an agent keeps, and counts as lost, when its spool is damaged.
