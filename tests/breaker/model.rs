//! Random services behind a default breaker, in paused time. The benchmark shares this file.

use std::{future::pending, io, time::Duration};

use axum::{
    body::Body,
    http::{Request, Response},
};
use fastrand::Rng;
use futures::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_bounded::{Breaker, BreakerLayer, BreakerState};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    Plain,
    Server,
    Client,
}

pub(crate) const FORMS: [Form; 3] = [Form::Plain, Form::Server, Form::Client];

/// What the service does with a call, when it has taken its time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reply {
    Good,
    Error,
    Never,
    Status(u16),
    /// To a gRPC call.
    Grpc(u16),
    /// To a gRPC call, with this HTTP status.
    Page(u16),
}

/// One call. It reaches the breaker when the future is first polled.
pub(crate) fn send(
    layer: &BreakerLayer,
    form: Form,
    request: Request<()>,
    (takes, reply): (Duration, Reply),
) -> BoxFuture<'static, ()> {
    let service = service_fn(move |_: Request<()>| async move {
        sleep(takes).await;
        let response = Response::builder();
        let response = match reply {
            Reply::Good => response.header("grpc-status", 0),
            Reply::Error => return Err(io::Error::other("down")),
            Reply::Never => pending().await,
            Reply::Status(status) => response.status(status),
            Reply::Grpc(code) => response.header("grpc-status", code),
            Reply::Page(status) => response.status(status).header("content-type", "text/html"),
        };
        Ok(response.body(Body::from("body")).unwrap())
    });
    match form {
        Form::Plain => layer.layer(service).oneshot(request).map(drop).boxed(),
        Form::Server => layer.clone().http().layer(service).oneshot(request).map(drop).boxed(),
        Form::Client => {
            layer.clone().http().client().layer(service).oneshot(request).map(drop).boxed()
        }
    }
}

pub(crate) fn request_for(reply: Reply) -> Request<()> {
    let request = match reply {
        Reply::Grpc(_) | Reply::Page(_) => {
            Request::post("/").header("content-type", "application/grpc")
        }
        _ => Request::get("/"),
    };
    request.body(()).unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Death {
    FastErrors,
    SlowErrors,
    TimeoutAbove,
    TimeoutBeneath408,
    TimeoutBeneathCancelled,
    /// The only one with a setting, which is `slow_call`.
    NoTimeout,
    HtmlProxy,
}

pub(crate) const DEATHS: [Death; 7] = [
    Death::FastErrors,
    Death::SlowErrors,
    Death::TimeoutAbove,
    Death::TimeoutBeneath408,
    Death::TimeoutBeneathCancelled,
    Death::NoTimeout,
    Death::HtmlProxy,
];

/// A service and its traffic. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Draw {
    form: Form,
    pub(crate) rate: f64,
    errors: f64,
    /// The medians of two lognormal times, and their σ.
    success: f64,
    failure: f64,
    sigma: f64,
    /// The share of callers who leave at some point before their answer.
    impatient: f64,
    death: Death,
    /// How long a call takes to fail during the outage.
    fails_after: f64,
}

fn log_uniform(random: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(random.f64())
}

fn lognormal(random: &mut Rng, median: f64, sigma: f64) -> f64 {
    let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
    median * (sigma * radius * (std::f64::consts::TAU * random.f64()).cos()).exp()
}

impl Draw {
    pub(crate) fn new(random: &mut Rng, death: Death, top_rate: f64) -> Self {
        // The plain layer cannot read a response.
        let is_in_response = matches!(
            death,
            Death::TimeoutBeneath408 | Death::TimeoutBeneathCancelled | Death::HtmlProxy
        );
        let success = log_uniform(random, 0.001, 20.0);
        Self {
            form: FORMS[random.usize(usize::from(is_in_response)..3)],
            rate: log_uniform(random, 1.0 / 60.0, top_rate),
            errors: (0.3 * random.f64()).min(0.2),
            success,
            failure: log_uniform(random, 0.001, 20.0),
            sigma: 1.5 * random.f64(),
            impatient: (random.f64() - 0.5).max(0.0),
            death,
            fails_after: match death {
                Death::FastErrors | Death::HtmlProxy => log_uniform(random, 0.001, 0.05),
                Death::SlowErrors => log_uniform(random, 1.0, 60.0),
                _ => log_uniform(random, (3.0 * success).max(0.05), 60.0),
            },
        }
    }
}

/// Some calls, and how many of them the breaker refused.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Count {
    pub(crate) calls: u64,
    pub(crate) refused: u64,
    pub(crate) seconds: f64,
}

impl Count {
    pub(crate) fn share(&self) -> f64 {
        self.refused as f64 / self.calls.max(1) as f64
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        let (calls, refused) = (self.calls + other.calls, self.refused + other.refused);
        Self { calls, refused, seconds: self.seconds + other.seconds }
    }
}

struct Run {
    draw: Draw,
    layer: BreakerLayer,
    random: Rng,
    next: Instant,
    is_dead: bool,
}

impl Run {
    fn new(draw: Draw, settings: Breaker, seed: u64) -> Self {
        let (layer, random) = (BreakerLayer::new("model", settings), Rng::with_seed(seed));
        Self { draw, layer, random, next: Instant::now(), is_dead: false }
    }

    /// How long a call takes, its reply, and when its caller leaves.
    fn call(&mut self) -> (f64, Reply, Option<f64>) {
        let (draw, random) = (&self.draw, &mut self.random);
        if !self.is_dead {
            let has_failed = random.f64() < draw.errors;
            let (median, reply) =
                if has_failed { (draw.failure, Reply::Error) } else { (draw.success, Reply::Good) };
            let takes = lognormal(random, median, draw.sigma);
            return (takes, reply, (random.f64() < draw.impatient).then(|| takes * random.f64()));
        }
        let after = draw.fails_after;
        match draw.death {
            Death::FastErrors | Death::SlowErrors => (after, Reply::Error, None),
            Death::TimeoutAbove => (0.0, Reply::Never, Some(after)),
            Death::TimeoutBeneath408 => (after, Reply::Status(408), None),
            Death::TimeoutBeneathCancelled => (after, Reply::Grpc(1), None),
            Death::NoTimeout => (0.0, Reply::Never, None),
            Death::HtmlProxy => (after, Reply::Page([200, 400, 429][random.usize(..3)]), None),
        }
    }

    /// Sends calls at random times, whatever becomes of them, until `is_done`.
    async fn until(&mut self, is_done: impl Fn(&Count, BreakerState) -> bool) -> Count {
        let (start, before, mut count) = (self.next, self.layer.stats().dropped, Count::default());
        while !is_done(&count, self.layer.state()) {
            let gap = -(1.0 - self.random.f64()).ln() / self.draw.rate;
            self.next += Duration::from_secs_f64(gap);
            if self.next > Instant::now() {
                sleep_until(self.next).await;
            }
            let (takes, reply, leaves) = self.call();
            let work = (Duration::from_secs_f64(takes), reply);
            let mut call = send(&self.layer, self.draw.form, request_for(reply), work);
            if (&mut call).now_or_never().is_none() {
                tokio::spawn(timeout(leaves.map_or(Duration::MAX, Duration::from_secs_f64), call));
            }
            (count.calls, count.seconds) = (count.calls + 1, (self.next - start).as_secs_f64());
        }
        Count { refused: self.layer.stats().dropped - before, ..count }
    }

    async fn at_least(&mut self, calls: u64, seconds: f64) -> Count {
        self.until(|count, _| count.calls >= calls && count.seconds >= seconds).await
    }
}

fn in_paused_time<T>(run: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(run)
}

/// A healthy service's calls from a cold start, from an outage's end until the breaker has closed,
/// and from then on.
pub(crate) fn healthy(draw: Draw, seed: u64) -> [Count; 3] {
    in_paused_time(async {
        let mut run = Run::new(draw, Breaker::new(), seed);
        let seconds = 30.0 + 3.0 * draw.success.max(draw.failure);
        let before = run.at_least(3000, seconds).await;
        run.is_dead = true;
        run.at_least(100, 20.0 + draw.fails_after).await;
        run.is_dead = false;
        // The outage's last calls have yet to fail.
        let is_over = |count: &Count, state| {
            state == BreakerState::Closed && count.seconds >= draw.fails_after
                || count.seconds > 86_400.0
        };
        let recovery = run.until(is_over).await;
        [before, recovery, run.at_least(3000, seconds).await]
    })
}

/// A dead service's calls until the breaker opens, and from then on. Half were healthy at first.
pub(crate) fn dead(draw: Draw, seed: u64) -> [Count; 2] {
    in_paused_time(async {
        let mut settings = Breaker::new();
        if draw.death == Death::NoTimeout {
            settings = settings.slow_call(Duration::from_secs_f64(draw.fails_after));
        }
        let mut run = Run::new(draw, settings, seed);
        if run.random.bool() {
            run.at_least(200, 20.0).await;
        }
        run.is_dead = true;
        // No breaker can know of a failure before it happens, so an outage lasts many times that.
        let (calls, seconds) = (5000, 40.0 * (10.0 + draw.fails_after));
        let is_over = |count: &Count| count.calls >= calls && count.seconds >= seconds;
        let first = run.until(|count, state| state != BreakerState::Closed || is_over(count)).await;
        [first, run.until(|count, _| is_over(&count.plus(first))).await]
    })
}
