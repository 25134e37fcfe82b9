//! Brings up loopback and the one link of a guest with its own kernel.
//!
//! These five ioctls do the job of a netlink library that would double guest-init's size.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;

use hearth_protocol::guest::{GATEWAY_ADDRESS, GUEST_ADDRESS, GUEST_INTERFACE, PREFIX_LENGTH};

pub(super) fn configure() -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let set = |request, interface: &str, value| {
        let mut change = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: value };
        for (to, from) in change.ifr_name.iter_mut().zip(interface.bytes()) {
            *to = from as libc::c_char;
        }
        // SAFETY: every request given to `set` takes an `ifreq`.
        unsafe { ioctl(&socket, request, &change) }
    };
    let address = |address| libc::__c_anonymous_ifr_ifru { ifru_addr: socket_address(address) };
    let up = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short };
    let netmask = Ipv4Addr::from_bits(u32::MAX << (32 - PREFIX_LENGTH));

    set(libc::SIOCSIFFLAGS, "lo", up)?;
    set(libc::SIOCSIFADDR, GUEST_INTERFACE, address(GUEST_ADDRESS))?;
    set(libc::SIOCSIFNETMASK, GUEST_INTERFACE, address(netmask))?;
    set(libc::SIOCSIFFLAGS, GUEST_INTERFACE, up)?;

    let default_route = libc::rtentry {
        rt_dst: socket_address(Ipv4Addr::UNSPECIFIED),
        rt_genmask: socket_address(Ipv4Addr::UNSPECIFIED),
        rt_gateway: socket_address(GATEWAY_ADDRESS),
        rt_flags: libc::RTF_UP | libc::RTF_GATEWAY,
        // SAFETY: the other members are integers and one pointer that may be null.
        ..unsafe { std::mem::zeroed() }
    };
    // SAFETY: this request takes an `rtentry`.
    unsafe { ioctl(&socket, libc::SIOCADDRT, &default_route) }
}

fn socket_address(address: Ipv4Addr) -> libc::sockaddr {
    let mut sa_data = [0; 14];
    // The two bytes before the address are the port.
    sa_data[2..6].copy_from_slice(&address.octets().map(|octet| octet as libc::c_char));
    libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data }
}

/// # Safety
///
/// `request` must read a `T`, and write nothing.
unsafe fn ioctl<T>(socket: &UdpSocket, request: libc::Ioctl, argument: &T) -> io::Result<()> {
    // SAFETY: the caller vouches for the argument's type, and it outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request, std::ptr::from_ref(argument)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
