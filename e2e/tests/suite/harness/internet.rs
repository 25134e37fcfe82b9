//! A mock of all that lies beyond the host, in a second sealed network.

use std::fs::File;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use hearth_e2e::{seal, sh};

pub(crate) const PORT: u16 = 8000;
pub(crate) const PUBLIC: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 7);
pub(crate) const OTHER_PUBLIC: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 8);
pub(crate) const PUBLIC_V6: &str = "2001:db8::7";
/// The host's own address. It is a public one, so no list of private ranges covers it.
pub(crate) const HOST: &str = "203.0.113.1";
pub(crate) const NEIGHBOUR: &str = "203.0.113.2";
pub(crate) const PRIVATE: [&str; 5] =
    ["10.1.2.3", "172.16.0.9", "192.168.1.9", "100.64.0.9", "169.254.169.254"];

/// Seals this thread's network and gives it a route to the mocks. Every address above, the
/// host's too, accepts connections on [`PORT`]. A name resolves to [`PUBLIC`], unless it has
/// "other" or "inward" in it.
pub(crate) fn connect() -> Outside {
    seal().unwrap();
    let host = rustix::thread::gettid().as_raw_nonzero();
    let outside = std::thread::spawn(move || {
        seal().unwrap();
        let addresses = PRIVATE.join(" ");
        sh(&format!(
            "ip link add wan type veth peer wan netns {host}
            ip address add {NEIGHBOUR}/24 dev wan; ip link set wan up
            for address in {PUBLIC} {OTHER_PUBLIC} {addresses}; do ip address add $address/32 dev lo; done
            ip address add {PUBLIC_V6}/64 dev wan nodad"
        ))
        .unwrap();
        accept_all();
        Outside(File::open("/proc/thread-self/ns/net").unwrap(), Arc::default())
    });
    let outside = outside.join().unwrap();
    sh(&format!(
        "ip address add {HOST}/24 dev wan; ip link set wan up; ip route add default via {NEIGHBOUR}
        ip address add 2001:db8::1/64 dev wan nodad
        file=$(mktemp); echo nameserver 127.0.0.53 >$file; mount --bind $file /etc/resolv.conf; rm $file"
    ))
    .unwrap();
    accept_all();
    answer_all_names(Arc::clone(&outside.1));
    outside
}

/// The mocks' network, and all that their name server has been sent.
pub(crate) struct Outside(File, Arc<Mutex<Vec<u8>>>);

impl Outside {
    /// Does `work` as another machine would.
    pub(crate) fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let moved =
            || rustix::thread::move_into_link_name_space(self.0.as_fd(), None).map(|()| work());
        std::thread::scope(|threads| threads.spawn(moved).join().unwrap().unwrap())
    }

    pub(crate) fn was_asked(&self, word: &str) -> bool {
        String::from_utf8_lossy(&self.1.lock().unwrap()).contains(word)
    }

    pub(crate) fn reaches_host(&self, port: u16) -> bool {
        self.inside(|| TcpStream::connect((HOST, port)).is_ok())
    }
}

fn accept_all() {
    let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT)).unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
}

/// On loopback, as systemd's resolver is.
fn answer_all_names(heard: Arc<Mutex<Vec<u8>>>) {
    const TYPE_A: [u8; 2] = [0, 1];
    let socket = UdpSocket::bind("127.0.0.53:53").unwrap();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, asker)) = socket.recv_from(&mut query) {
            heard.lock().unwrap().extend(&query[..length]);
            let address = match String::from_utf8_lossy(&query[..length]) {
                text if text.contains("inward") => PRIVATE[0].parse().unwrap(),
                text if text.contains("other") => OTHER_PUBLIC,
                _ => PUBLIC,
            };
            // The question's name ends with a zero. Options after its type and class are dropped.
            let length = 12 + query[12..length].iter().position(|&byte| byte == 0).unwrap() + 5;
            let mut answer = query[..length].to_vec();
            // A response with one question, from a server that recurses.
            answer[2..12].copy_from_slice(&[0x81, 0x80, 0, 1, 0, 0, 0, 0, 0, 0]);
            if answer[length - 4..length - 2] == TYPE_A {
                // One record: the name asked for, type A, class IN, for 60 seconds, four bytes.
                answer[7] = 1;
                answer.extend(
                    [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4].into_iter().chain(address.octets()),
                );
            }
            socket.send_to(&answer, asker).unwrap();
        }
    });
}
