//! Crashes, reloads, upgrades, damage and full disks.

mod chaos;
mod power_cut;
mod restarts;
mod storage;
