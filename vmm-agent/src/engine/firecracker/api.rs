//! The requests that Hearth makes of Firecracker, and the connection that carries them.
//!
//! Firecracker rejects unknown members, so each body here is valid from 1.12 to 1.17.

use anyhow::{Context, Result, ensure};
use http::Method;
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::net::UnixStream;

use super::jail::{self, DISK, INITRAMFS, KERNEL, MEMORY, NEW_MEMORY, NEW_STATE, STATE, VSOCK};
use crate::capacity::Size;
use crate::network::Slot;

/// A panic or the end of guest-init resets the VM, which ends Firecracker. The rest skips probes
/// for hardware that is not there.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet loglevel=1 reboot=k panic=-1 pci=off \
    i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd swiotlb=noforce cryptomgr.notests";
const MAX_ANSWER_BYTES: usize = 64 << 10;

pub(super) struct Request {
    method: Method,
    path: String,
    body: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) enum SnapshotType {
    Full,
    Diff,
}

fn put(path: impl Into<String>, body: Value) -> Request {
    Request { method: Method::PUT, path: path.into(), body }
}

/// The guest names drives in the order in which they are added: the disk, then the image's.
pub(super) fn boot(size: Size, image_drives: usize) -> Vec<Request> {
    let drive = |name: &str| {
        let body = json!({
            "drive_id": name,
            "path_on_host": name,
            "is_root_device": false,
            "is_read_only": name != DISK,
            // Without it, the guest's `fsync` would not outlast a power cut.
            "cache_type": "Writeback",
        });
        put(format!("/drives/{name}"), body)
    };
    let machine = json!({ "vcpu_count": size.vcpus, "mem_size_mib": size.memory_mib, "track_dirty_pages": true });
    let source = json!({ "kernel_image_path": KERNEL, "initrd_path": INITRAMFS, "boot_args": KERNEL_ARGUMENTS });
    let mut requests = vec![
        put("/machine-config", machine),
        put("/boot-source", source),
        put("/network-interfaces/eth0", json!({ "iface_id": "eth0", "host_dev_name": Slot::TAP })),
        put("/vsock", json!({ "guest_cid": 3, "uds_path": VSOCK })),
        drive(DISK),
    ];
    requests.extend((0..image_drives).map(|number| drive(&jail::drive_name(number))));
    requests
}

pub(super) fn start() -> Request {
    put("/actions", json!({ "action_type": "InstanceStart" }))
}

pub(super) fn load() -> Request {
    let body = json!({
        "snapshot_path": STATE,
        "mem_backend": { "backend_type": "File", "backend_path": MEMORY },
        // Newer releases prefer `track_dirty_pages`, which 1.12 does not know.
        "enable_diff_snapshots": true,
    });
    put("/snapshot/load", body)
}

pub(super) fn save(kind: SnapshotType) -> Request {
    let body =
        json!({ "snapshot_type": kind, "snapshot_path": NEW_STATE, "mem_file_path": NEW_MEMORY });
    put("/snapshot/create", body)
}

pub(super) fn pause() -> Request {
    Request { method: Method::PATCH, path: "/vm".into(), body: json!({ "state": "Paused" }) }
}

pub(super) fn resume() -> Request {
    Request { body: json!({ "state": "Resumed" }), ..pause() }
}

/// One connection, made before the guest first runs and kept for the VMM's life.
pub(super) struct Api(SendRequest<String>);

impl Api {
    pub(super) async fn over(socket: UnixStream) -> Result<Self> {
        let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub(super) fn is_open(&self) -> bool {
        !self.0.is_closed()
    }

    pub(super) async fn send(&mut self, Request { method, path, body }: Request) -> Result<()> {
        let exchange = async {
            let request =
                http::Request::builder().method(&method).uri(&path).body(body.to_string())?;
            self.0.ready().await?;
            let (head, body) = self.0.send_request(request).await?.into_parts();
            let answer = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
            let answer = answer.map_err(anyhow::Error::from_boxed)?.to_bytes();
            ensure!(head.status.is_success(), "{}", String::from_utf8_lossy(&answer));
            Ok(())
        };
        exchange.await.with_context(|| format!("Firecracker's {method} {path}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Holds a body to a Swagger schema: no unknown member, no missing one, no value off its list.
    fn check(body: &Value, schema: &Value, specification: &Value) {
        if let Some(reference) = schema["$ref"].as_str() {
            return check(body, specification.pointer(&reference[1..]).unwrap(), specification);
        }
        assert!(schema.is_object(), "{body} has no place in the specification");
        assert!(schema["enum"].as_array().is_none_or(|allowed| allowed.contains(body)), "{body}");
        for required in schema["required"].as_array().into_iter().flatten() {
            assert!(body.get(required.as_str().unwrap()).is_some(), "{body} lacks {required}");
        }
        for (name, member) in body.as_object().into_iter().flatten() {
            check(member, &schema["properties"][name], specification);
        }
    }

    #[test]
    fn every_request_fits_firecrackers_specifications() {
        let Some(files) = std::env::var_os("FIRECRACKER_SPECIFICATIONS") else {
            return eprintln!(
                "skipped: FIRECRACKER_SPECIFICATIONS names no firecracker.yaml files"
            );
        };
        for file in std::env::split_paths(&files) {
            let text = std::fs::read_to_string(file).unwrap();
            let specification: Value = serde_saphyr::from_str(&text).unwrap();
            let size = Size { vcpus: 2, memory_mib: 512, disk_gib: 8 };
            let others = [
                start(),
                load(),
                pause(),
                resume(),
                save(SnapshotType::Diff),
                save(SnapshotType::Full),
            ];
            for Request { method, path, body } in boot(size, 1).into_iter().chain(others) {
                let fits = |template: &str| match template.split_once('{') {
                    Some((prefix, _)) => path.starts_with(prefix),
                    None => path == template,
                };
                let paths = specification["paths"].as_object().unwrap();
                let operation =
                    &paths.iter().find(|it| fits(it.0)).unwrap().1[method.as_str().to_lowercase()];
                let parameters = operation["parameters"].as_array().unwrap();
                let schema = &parameters.iter().find(|it| it["in"] == "body").unwrap()["schema"];
                check(&body, schema, &specification);
            }
        }
    }
}
