//! Each export, read by the program that it is for.

mod ansible;
mod fleets;
mod health_check;
mod nfd;
mod prometheus;
mod slurm;
mod slurm_check;
