//! A cluster, each of whose servers is on a machine of its own.

mod lan;
mod stores;

use std::cell::Cell;

use anyhow::Result;
use tempfile::TempDir;

pub use self::lan::{Balancer, HUB, Machine};
pub use self::stores::{BUCKET, Postgres, S3, S3_PORT};
use crate::{Role, Server, is_emulated};

pub const JOIN_TOKEN: &str = "0123456789abcdef0123456789abcdef";

/// All but Hearth's own servers, which must be dropped before it.
pub struct Site {
    pub postgres: Postgres,
    pub s3: S3,
    /// At the hub, where the domain leads.
    pub api: Balancer,
    pub endpoints: Balancer,
    /// For the control planes.
    planes: Vec<Machine>,
    machines: Cell<u8>,
}

impl Site {
    /// Call [`seal`](crate::seal) first.
    pub fn new(control_planes: u8) -> Result<Self> {
        lan::make()?;
        let (postgres, s3) = std::thread::scope(|threads| {
            let postgres = threads.spawn(Postgres::new);
            let s3 = S3::new();
            (postgres.join().expect("PostgreSQL starts"), s3)
        });
        let planes =
            (1..=control_planes).map(|number| Machine::new(&format!("plane{number}"), number));
        let site = Self {
            postgres: postgres?,
            s3: s3?,
            api: Balancer::new(9400)?,
            endpoints: Balancer::new(443)?,
            planes: planes.collect::<Result<_>>()?,
            machines: control_planes.into(),
        };
        site.api.lead_to(site.planes.iter().map(|it| it.address));
        Ok(site)
    }

    pub fn start_control_planes(&self) -> Result<Vec<Server>> {
        let start = |machine: &Machine| {
            Server::new(Role::ControlPlane(machine.clone()), TempDir::new()?)
                .started(&self.plane_config())
        };
        self.planes.iter().map(start).collect()
    }

    pub fn machine(&self, name: &str) -> Result<Machine> {
        self.machines.update(|count| count + 1);
        Machine::new(name, self.machines.get())
    }

    /// One that has yet to be started, with [`Self::agent_config`].
    pub fn agent(&self, name: &str) -> Result<Server> {
        Ok(Server::new(Role::Agent(self.machine(name)?), TempDir::new()?))
    }

    pub fn plane_config(&self) -> String {
        let (database, lost_seconds, [key_id, secret]) =
            (Postgres::url(), if is_emulated() { 300 } else { 10 }, stores::KEY);
        format!(
            "endpoint_domain = 'vm.test'
            [cluster]
            database = '{database}'
            join_token = '{JOIN_TOKEN}'
            host_lost_seconds = {lost_seconds}
            [cluster.bucket]
            name = '{BUCKET}'
            url = 'http://{HUB}:{S3_PORT}'
            region = 'us-east-1'
            access_key_id = '{key_id}'
            secret_access_key = '{secret}'"
        )
    }

    pub fn agent_config(&self) -> String {
        let planes = Vec::from_iter(self.planes.iter().map(|it| format!("{}:9401", it.address)));
        format!(
            "burst_factor = 1\n[cluster]\ncontrol_planes = {planes:?}\njoin_token = '{JOIN_TOKEN}'"
        )
    }
}

impl Server {
    pub fn machine(&self) -> &Machine {
        match &self.role {
            Role::ControlPlane(machine) | Role::Agent(machine) => machine,
            Role::Single => panic!("it is in no cluster"),
        }
    }
}
