//! Each export, read by the program that it is for.

mod ansible;
mod fleets;
mod grafana;
mod health_check;
mod health_check_in_slurm;
mod jobs_in_slurm;
mod mock_netbox;
mod netbox;
mod nfd;
mod prometheus;
mod retired;
mod slurm;
mod slurm_check;
mod slurm_cluster;
mod slurm_mig;
