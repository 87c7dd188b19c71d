//! How the programs behave on a terminal, and without one.

mod join_line;
mod manners;
mod manual;
mod tmux;
mod top;
