//! How the programs behave on a terminal, and without one.

mod manners;
mod manual;
mod tmux;
mod top;
