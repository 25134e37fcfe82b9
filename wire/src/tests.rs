use hearth_protocol::cluster::{Call, Inquire};
use hearth_protocol::{BuildId, HostId, Secret};
use http::Request;
use tokio::net::TcpListener;

use super::*;

fn identity(authority: &Authority, party: Party) -> Identity {
    Identity::new(&authority.credentials(party).unwrap()).unwrap()
}

fn of_token(token: &str) -> Authority {
    Authority::of_token(&Secret::from(token.to_owned())).unwrap()
}

/// A control plane that tells hosts yes and newcomers no. Returns its authority and its address.
async fn control_plane() -> (Authority, String) {
    let authority = Authority::load(&Authority::generate(None).unwrap()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let desk = Desk::new(()).on(
        |party| (party != Party::ControlPlane).then_some(party),
        |(), party, _: Inquire| async move { Ok(party != Party::TokenHolder) },
    );
    let own = vec![
        identity(&authority, Party::ControlPlane),
        identity(&of_token("right"), Party::TokenHolder),
    ];
    tokio::spawn(serve(listener, own, move |party, request| desk.clone().answer(party, request)));
    (authority, address)
}

#[tokio::test]
async fn a_caller_is_who_its_authority_says_and_a_token_makes_no_member() {
    let (authority, address) = control_plane().await;
    let ask = async |own: Identity, party| {
        Line::new(&own, party, &address).unwrap().call(&Inquire::Build(BuildId::random())).await
    };
    let (host, plane, holder) =
        (Party::Host(HostId::random()), Party::ControlPlane, Party::TokenHolder);

    assert!(ask(identity(&authority, host), plane).await.unwrap());
    assert!(!ask(identity(&of_token("right"), holder), holder).await.unwrap());
    assert!(matches!(ask(identity(&authority, plane), plane).await, Err(CallError::Rejected(_))));
    assert!(matches!(ask(identity(&authority, host), host).await, Err(CallError::Stranger(_))));
    let wrong = ask(identity(&of_token("wrong"), holder), holder).await;
    assert!(matches!(wrong, Err(CallError::Stranger(_))), "{wrong:?}");

    assert!(ask(identity(&of_token("right"), host), holder).await.is_err());
    let mut forged = of_token("right").credentials(host).unwrap();
    forged.authority = authority.certificate().into();
    assert!(ask(Identity::new(&forged).unwrap(), plane).await.is_err());
}

#[tokio::test]
async fn another_version_is_named() {
    let (authority, address) = control_plane().await;
    let own = identity(&authority, Party::Host(HostId::random()));
    let request =
        Request::post(format!("https://member{}", Inquire::PATH)).header(VERSION_HEADER, 77);
    let line = Line::new(&own, Party::ControlPlane, &address).unwrap();
    let response = line.send(request.body("{}".into()).unwrap()).await.unwrap();
    assert_eq!(response.status(), 403);
    let words =
        axum::body::to_bytes(axum::body::Body::new(response.into_body()), 999).await.unwrap();
    assert!(str::from_utf8(&words).unwrap().contains("its caller version 77"), "{words:?}");
}
