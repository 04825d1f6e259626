//! Crawls a site that it serves on loopback: to the end, into a broken link, and against a deadline.
//!
//! ```sh
//! cargo run --example crawl
//! ```

mod support;

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::get,
};
use support::{
    database::Database,
    net::{self, Client},
};
use tower::BoxError;
use tower_bounded::{Group, task::Spawner};

const PAGES: u64 = 200;
const BROKEN_PAGE: u64 = 60;
const AT_ONCE: usize = 6;
const BACKLOG: usize = 1000;

/// Each page links to three more, and back to the first. The site `broken` lacks one page.
async fn page(
    State(database): State<Database>,
    Path((site, id)): Path<(String, u64)>,
) -> Result<String, StatusCode> {
    let title = database.row(id).await;
    if id >= PAGES || (site == "broken" && id == BROKEN_PAGE) {
        return Err(StatusCode::NOT_FOUND);
    }
    let links = (3 * id + 1..=3 * id + 3).filter(|&link| link < PAGES).chain([0]);
    let links: String = links.map(|link| format!("<a href=\"/{site}/{link}\">more</a>")).collect();
    Ok(format!("<h1>{title}</h1>{links}"))
}

#[derive(Clone)]
struct Crawler {
    client: Client,
    seen: Arc<Mutex<HashSet<String>>>,
    spawner: Spawner<usize, BoxError>,
}

impl Crawler {
    /// Adds a task for `path`, unless one has been added before.
    fn follow(&self, path: &str) -> Result<(), BoxError> {
        let mut seen = self.seen.lock().expect("no panic under this lock");
        if seen.insert(path.to_owned()) {
            if seen.len().is_multiple_of(50) {
                println!("  found {} pages", seen.len());
            }
            drop(seen);
            self.spawner.try_spawn(self.clone().visit(path.to_owned()))?;
        }
        Ok(())
    }

    /// Gives the page's size.
    async fn visit(self, path: String) -> Result<usize, BoxError> {
        let (status, html) = self.client.get(&path).await?;
        if !status.is_success() {
            return Err(format!("{path}: {status}").into());
        }
        for link in html.split("href=\"").skip(1).filter_map(|rest| rest.split('"').next()) {
            self.follow(link)?;
        }
        Ok(html.len())
    }
}

async fn crawl(client: &Client, first: &str, deadline: Duration) -> Result<Vec<usize>, BoxError> {
    let group = Group::new("crawl", AT_ONCE).deadline(deadline);
    let spawner = group.spawner(BACKLOG);
    Crawler { client: client.clone(), seen: Arc::default(), spawner }.follow(first)?;
    group.wait().await
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    for (first, millis) in [("/whole/0", 30_000), ("/broken/0", 30_000), ("/whole/0", 250)] {
        let (database, deadline) = (Database::new(), Duration::from_millis(millis));
        let site = Router::new().route("/{site}/{id}", get(page)).with_state(database.clone());
        let client = Client::new(net::spawn(site).await?);

        println!("Crawling {first}, {AT_ONCE} pages at once, for at most {deadline:?}");
        let start = Instant::now();
        match crawl(&client, first, deadline).await {
            Ok(sizes) => {
                println!("  read {} pages, {} bytes", sizes.len(), sizes.iter().sum::<usize>())
            }
            Err(error) => println!("  stopped: {error}"),
        }
        println!("  after {:.0?}; the site saw {} at once\n", start.elapsed(), database.peak());
    }
    Ok(())
}
