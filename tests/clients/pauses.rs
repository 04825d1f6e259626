//! `Retry-After` and gRPC pushback.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_bounded::{Reason, Rejection, Retry, RetryLayer, http::CallContext};

use crate::{
    server::*,
    support::{SECOND, ms, secs},
};

const THREE_SECONDS: Headers = &[("retry-after", "3")];
const DATE: (&str, &str) = ("date", "Sun, 06 Nov 1994 08:49:37 GMT");

#[tokio::test(start_paused = true)]
async fn a_retry_waits_for_the_pause_in_any_form() {
    let cases: &[(Headers, u64)] = &[
        (THREE_SECONDS, 3000),
        (&[("retry-after", " 1.5 ")], 1500),
        (&[DATE, ("retry-after", "Sun, 06 Nov 1994 08:49:41 GMT")], 4000),
        (&[("retry-after", "2, 2")], 2000),
        (&[DATE, ("retry-after", "Sun, 06 Nov 1994 08:49:41 UTC")], 4000),
        (&[DATE, ("retry-after", "Sun, 06 Nov 1994 08:49:41 +0000")], 4000),
        (&[DATE, ("retry-after", "Sunday, 06-Nov-94 08:49:39 GMT")], 2000),
        (&[("grpc-status", "14"), ("grpc-retry-pushback-ms", "700")], 700),
        // These leave it to the backoff.
        (&[("retry-after", "Sun, 06 Nov 1994 08:49:41 GMT")], 0),
        (&[("retry-after", "-5")], 0),
        (&[("retry-after", "later")], 0),
    ];
    for &(headers, millis) in cases {
        let (server, start) = (Server::once(503, headers), Instant::now());
        assert_eq!(send(&retries().layer(server), request("GET", "/")).await, Ok(200));
        let allowed = ms(millis.max(25))..=ms((millis * 6 / 5).max(50) + 1);
        assert!(allowed.contains(&start.elapsed()), "{headers:?}: {:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_beyond_the_longest_is_the_callers_to_see_and_holds_for_the_longest() {
    let cases: [Headers; 2] =
        [&[("retry-after", "11")], &[("retry-after", "99999999999999999999999")]];
    for headers in cases {
        let (client, start) = (retries().layer(Server::once(429, headers)), Instant::now());
        assert_eq!(send(&client, request("GET", "/")).await, Ok(429));
        let error = client.clone().oneshot(request("GET", "/")).await.unwrap_err();
        let rejection = Rejection::find(&*error).unwrap();
        assert_eq!(
            (rejection.reason(), rejection.retry_after()),
            (Reason::Pushback, Some(secs(10)))
        );
        assert_eq!(start.elapsed(), Duration::ZERO);
        sleep(secs(10)).await;
        assert_eq!(send(&client, request("GET", "/")).await, Ok(200));
    }
}

#[tokio::test(start_paused = true)]
async fn no_call_sleeps_past_its_deadline() {
    let (layer, start) = (retries(), Instant::now());
    let client = layer.layer(Server::once(429, THREE_SECONDS));
    for expected in [Ok(429), Err(Some(Reason::Pushback))] {
        let mut call = request("GET", "/");
        call.extensions_mut().insert(CallContext::new().with_timeout(secs(2)));
        assert_eq!(send(&client, call).await, expected);
    }
    assert_eq!(
        (start.elapsed(), layer.stats().denied, layer.stats().paused),
        (Duration::ZERO, 1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn two_hundred_calls_to_replicas_that_all_ask_for_a_pause_make_a_handful_of_requests() {
    for warm_up in [0, 50] {
        for gap in [None, Some(ms(10)), Some(ms(50))] {
            let script = move |n, _: &_| answer(if n < warm_up { 200 } else { 429 }, THREE_SECONDS);
            let server = Server::new(script).taking(ms(2));
            let client = retries().layer(server.clone());
            let call = async |n: u32| send(&client, request("GET", format!("/item/{n}"))).await;
            paced(warm_up as u32, ms(10), &call).await;
            let mut answers = Vec::new();
            match gap {
                Some(gap) => answers = paced(200, gap, &call).await,
                None => {
                    for n in 0..200 {
                        answers.push(call(n).await);
                    }
                }
            }
            let sent = server.count() - warm_up;
            assert!(sent <= 12, "{sent} requests, {gap:?} apart, after {warm_up}");
            assert_eq!(
                count(&answers, Ok(429)) + count(&answers, Err(Some(Reason::Pushback))),
                200
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn calls_made_during_one_pause_wait_for_it_and_are_all_served() {
    let (server, start) = (Server::once(429, THREE_SECONDS), Instant::now());
    let client = retries().layer(server.clone());
    let answers = paced(200, ms(10), async |_| send(&client, request("POST", "/")).await).await;
    assert_eq!((count(&answers, Ok(200)), server.count()), (200, 201));
    assert!(server.seen()[1].at >= start + secs(3) && start.elapsed() < secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_sheds_most_calls_still_gets_them_all() {
    let script = |n, _: &_| answer(if n % 20 == 0 { 200 } else { 503 }, &[("retry-after", "1")]);
    let (server, layer) = (Server::new(script), retries());
    let client = layer.layer(server.clone());
    let start = Instant::now();
    paced(1000, ms(5), async |_| send(&client, request("GET", "/")).await).await;
    let in_time = server.seen().iter().filter(|seen| seen.at <= start + secs(5)).count();
    assert!(in_time >= 1000 && layer.stats().paused == 0, "{in_time}, {:?}", layer.stats());
}

#[tokio::test(start_paused = true)]
async fn a_success_that_was_under_way_ends_the_hold() {
    let layer = retries();
    let (slow, full) = (Server::always(200, &[]).taking(ms(30)), Server::once(503, THREE_SECONDS));
    let (slow, full, start) = (layer.layer(slow), layer.layer(full), Instant::now());
    let call = async |n| {
        send(if n == 0 { &slow } else { &full }, request("GET", "/")).await.unwrap();
        start.elapsed()
    };
    let ended = paced(3, ms(5), call).await;
    assert!(ended[1] >= secs(3) && (ms(30)..ms(60)).contains(&ended[2]), "{ended:?}");
}

#[tokio::test(start_paused = true)]
async fn one_paths_pause_or_one_users_or_one_hosts_holds_back_no_other() {
    let server = Server::new(|_, head| {
        let is_spared =
            head.uri != "http://api/search" || head.headers.contains_key("authorization");
        answer(if is_spared { 200 } else { 429 }, THREE_SECONDS)
    });
    let client = retries().layer(server);
    let flood =
        paced(3000, ms(10), async |_| send(&client, request("GET", "http://api/search")).await);
    let others = paced(6, secs(5), async |n| {
        let uri = ["http://api/item", "http://other/search", "http://api/search"][n as usize % 3];
        let mut call = request("GET", uri);
        if n % 3 == 2 {
            call.headers_mut().insert("authorization", "Bearer another".parse().unwrap());
        }
        let start = Instant::now();
        (send(&client, call).await, start.elapsed())
    });
    assert_eq!(tokio::join!(flood, others).1, [(Ok(200), Duration::ZERO); 6]);
}

#[tokio::test(start_paused = true)]
async fn pauses_need_not_be_shared() {
    let layer = RetryLayer::new("test", Retry::new().share_pauses(false)).http().client();
    let (client, start) = (layer.layer(Server::once(429, THREE_SECONDS)), Instant::now());
    let ended =
        paced(2, SECOND, async |_| (send(&client, request("GET", "/")).await, start.elapsed()));
    assert_eq!(ended.await[1], (Ok(200), SECOND));
}

#[tokio::test(start_paused = true)]
async fn one_api_keys_pause_holds_back_no_other_key() {
    let server = Server::new(|_, head| {
        answer(if head.headers["x-api-key"] == "spent" { 429 } else { 200 }, THREE_SECONDS)
    });
    let client = retries().layer(server);
    let call = async |key: &str| {
        let mut call = request("POST", "http://api/messages");
        call.headers_mut().insert("x-api-key", key.parse().unwrap());
        send(&client, call).await
    };
    assert_eq!(call("spent").await, Ok(429));
    let start = Instant::now();
    assert_eq!((call("good").await, start.elapsed()), (Ok(200), Duration::ZERO));
}
