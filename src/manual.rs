//! The README and the pages under `docs/`, so that their snippets are compiled and run.

macro_rules! pages {
    ($($page:ident: $path:literal,)*) => {
        $(#[doc = include_str!($path)]
        mod $page {})*
    };
}

pages! {
    http: "../docs/http.md",
}
