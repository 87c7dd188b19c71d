//! The dashboard, in headless Chromium.

mod browser;
mod findings;
mod fleet;
mod investigating;
mod pages;
mod searching;
mod signing_in;
