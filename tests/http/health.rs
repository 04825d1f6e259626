//! Health checks have an allowance of their own. Everything else counts.

use axum::{Router, body::Body, extract::Request, routing::any};
use tonic::{
    Code,
    transport::{Channel, Server},
};
use tonic_health::{
    pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient},
    server::health_reporter,
};
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tower_bounded::{CeilingLayer, Limiter, Queue, QueueLayer, WhenFull, testing};

use crate::{echo::*, support::*};

pub(crate) async fn check(channel: Channel) -> Code {
    match soon(HealthClient::new(channel).check(HealthCheckRequest::default())).await {
        Ok(answer) => {
            assert_eq!(answer.get_ref().status(), ServingStatus::Serving);
            Code::Ok
        }
        Err(status) => status.code(),
    }
}

#[tokio::test]
async fn a_saturated_server_passes_checks_whatever_is_watching_and_refuses_the_rest() {
    let (api, layer) = one_slot(WhenFull::Reject);
    let reflection = tonic_reflection::server::Builder::configure().build_v1().unwrap();
    let (channel, _) = serve_grpc!(
        Server::builder()
            .layer(layer)
            .add_service(Echo::open())
            .add_service(health_reporter().1)
            .add_service(reflection)
    );
    let _busy = api.try_acquire().unwrap();
    let mut watches = Vec::new();
    for _ in 0..100 {
        let watch = HealthClient::new(channel.clone()).watch(HealthCheckRequest::default()).await;
        let mut watch = watch.unwrap().into_inner();
        assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
        watches.push(watch);
    }
    assert_eq!(check(channel.clone()).await, Code::Ok);
    assert_eq!(code(channel.clone()).await, Code::Unavailable);
    let reflected =
        ServerReflectionClient::new(channel).server_reflection_info(futures::stream::empty()).await;
    assert_eq!(reflected.unwrap_err().code(), Code::Unavailable);
    assert_eq!(counts(api.stats()), (1, 0, 1, 2));
}

#[tokio::test]
async fn checks_pass_a_full_queue_over_a_full_ceiling() {
    macro_rules! passes {
        ($api:ident, $ceiling:expr) => {
            let $api = Limiter::new("api", 1, WhenFull::Wait);
            let queue = QueueLayer::new("front", Queue::fifo(1));
            let mut server = Server::builder().layer(queue.clone().http()).layer($ceiling);
            let (channel, _) =
                serve_grpc!(server.add_service(Echo::open()).add_service(health_reporter().1));
            let busy = $api.try_acquire().unwrap();
            let waiter = tokio::spawn(code(channel.clone()));
            until(|| queue.stats().queued == 1).await;
            assert_eq!(code(channel.clone()).await, Code::Unavailable);
            assert_eq!(check(channel).await, Code::Ok);
            drop(busy);
            assert_eq!(waiter.await.unwrap(), Code::Ok);
        };
    }
    passes!(api, CeilingLayer::new(&api).http());
    passes!(api, CeilingLayer::new(&api));
}

#[test]
fn watch_streams_are_bounded_and_a_health_path_without_grpc_counts() {
    testing::run(async {
        let (api, layer) = one_slot(WhenFull::Reject);
        let app = Router::new().fallback(any(|| async { "served" })).layer(layer);
        let _busy = api.try_acquire().unwrap();
        let call = |method| {
            let request = Request::post(format!("/grpc.health.v1.Health/{method}"));
            send(
                &app,
                request.header("content-type", "application/grpc").body(Body::empty()).unwrap(),
            )
        };
        let watches = futures::future::join_all((0..1030).map(|_| call("Watch"))).await;
        assert_eq!(
            watches.iter().filter(|watch| watch.headers().contains_key("grpc-status")).count(),
            6
        );
        assert_eq!(text(call("Check").await).await, "served");
        assert_eq!(text(call("List").await).await, "served");
        assert_eq!(call("Other").await.headers()["grpc-status"], "14");
        assert_eq!(status(&app, "/grpc.health.v1.Health/Check").await, 503);
    });
}

#[test]
fn an_allowed_path_has_eight_slots_and_sixty_four_places() {
    testing::run(async {
        let ((api, layer), door) = (one_slot(WhenFull::Reject), Door::holding());
        let app = routes().route("/healthz", through(&door)).layer(layer.allow("/healthz"));
        let _busy = api.try_acquire().unwrap();
        let checks: Vec<_> = (0..72).map(|_| start(&app, get("/healthz?verbose"))).collect();
        tokio::time::sleep(SECOND).await;
        let (refused, why) = start(&app, get("/healthz")).await.unwrap();
        assert_eq!(refused, 503);
        assert!(why.contains("\"api.health\""), "{why}");
        door.release_all();
        for check in checks {
            assert_eq!(check.await.unwrap().0, 200);
        }
        assert_eq!(door.peak(), 8);
        assert_eq!(status(&app, "/healthz/").await, 503);
    });
}

#[tokio::test]
async fn a_path_can_draw_on_a_limiter_of_the_users() {
    let ((api, layer), admin) =
        (one_slot(WhenFull::Reject), Limiter::new("admin", 1, WhenFull::Reject));
    let app = routes().layer(layer.allow_from("/", &admin));
    let _busy = api.try_acquire().unwrap();
    let unread = send(&app, get("/")).await;
    assert_eq!([unread.status(), status(&app, "/").await], [200, 503]);
    assert_eq!((counts(admin.stats()), api.stats().dropped), ((1, 0, 1, 1), 0));
}

#[test]
fn a_path_allowed_on_either_layer_passes_a_queue_and_its_ceiling() {
    testing::run(async {
        for (on_queue, on_ceiling) in [("/", "/other"), ("/other", "/"), ("/", "/")] {
            let (api, layer) = one_slot(WhenFull::Wait);
            let queue = QueueLayer::new("front", Queue::fifo(1)).http();
            let app = routes().layer(layer.allow(on_ceiling)).layer(queue.allow(on_queue));
            let _busy = api.try_acquire().unwrap();
            assert_eq!(status(&app, "/").await, 200, "{on_queue} {on_ceiling}");
            assert_eq!(status(&app, "/echo").await, 503);
        }
    });
}
