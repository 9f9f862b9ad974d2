//! What a real API server cannot be made to do: end a reply, without an error, between two items.

use std::sync::{Arc, Mutex};

use berth_framework::Kind;
use http::{Request, Response, header::CONTENT_TYPE};
use kube::{Client, client::Body};

use super::*;
use crate::cluster::collection::Identity;

fn nested(tag: u8, content: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2, content.len() as u8], content].concat()
}

fn item(name: u8) -> Vec<u8> {
    nested(2, &nested(1, &nested(1, &[name])))
}

/// Each letter is a node.
fn page(names: &str, token: &str) -> Vec<u8> {
    let mut content = nested(1, &[nested(2, b"7"), nested(3, token.as_bytes())].concat());
    content.extend(names.bytes().flat_map(item));
    [b"k8s\0".to_vec(), nested(1, &nested(2, b"NodeList")), nested(2, &content)].concat()
}

fn without_last_item(mut page: Vec<u8>) -> Vec<u8> {
    page.truncate(page.len() - item(0).len());
    page
}

/// The names that were listed, if the list ended, and the queries that were sent.
async fn list(replies: Vec<Vec<u8>>) -> (Option<String>, Vec<String>) {
    let queries = Arc::new(Mutex::new(Vec::new()));
    let (seen, mut replies) = (queries.clone(), replies.into_iter());
    let answer = move |request: Request<Body>| {
        seen.lock().unwrap().push(request.uri().query().unwrap().to_owned());
        let reply = Response::builder().header(CONTENT_TYPE, "application/vnd.kubernetes.protobuf");
        std::future::ready(reply.body(Body::from(replies.next().unwrap())))
    };
    let mut pages = Pages::of(&Collection::slim(Client::new(tower::service_fn(answer), ""), Kind::NODE));
    let mut names = String::new();
    let names = loop {
        match pages.read().await {
            Ok(Progress::Items(items)) => names.extend(items.iter().map(|it| Identity::of(it).unwrap().name)),
            Ok(Progress::End(_)) => break Some(names),
            Err(_) => break None,
        }
    };
    (names, queries.lock().unwrap().clone())
}

#[tokio::test]
async fn a_later_page_that_is_cut_short_is_asked_for_again_and_smaller() {
    let (names, queries) =
        list(vec![page("a", "x"), without_last_item(page("b", "")), page("b", "y"), page("c", "")]).await;
    assert_eq!(names.unwrap(), "abc");
    let expected = ["&limit=500", "&limit=5000&continue=x", "&limit=500&continue=x", "&limit=500&continue=y"];
    assert_eq!(queries, expected);
}

#[tokio::test]
async fn a_first_page_that_is_cut_short_fails_the_list() {
    let (names, queries) = list(vec![without_last_item(page("ab", ""))]).await;
    assert_eq!((names, queries.len()), (None, 1));
}
