//! Finding resources, in a shared listing or by a direct question, whichever costs less.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use cloudseed_cloud::{Cache, Response};
use cloudseed_core::provider::{Call, CloudError, ErrorClass, Priority};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{Client, Resource, SERVICE_LABEL};

const PAGE_SIZE: usize = 50;
const MAX_PAGES: usize = 400;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Id(u64),
    Name(String),
    /// The Service UID in the stock CCM's label.
    Service(String),
}

fn keys(item: &impl Resource) -> impl Iterator<Item = Key> {
    let service = item.service().map(|uid| Key::Service(uid.to_owned()));
    [Key::Id(item.id()), Key::Name(item.name().to_owned())].into_iter().chain(service)
}

/// What to make of it when a listing lacks the resource. One of several pages is no snapshot and is never believed.
#[derive(Clone, Copy, PartialEq)]
pub enum Miss {
    Accept,
    Confirm,
}

pub struct Listing<T> {
    /// Sorted by key.
    index: Vec<(Key, Arc<T>)>,
    pages: usize,
}

impl<T: Resource> Listing<T> {
    fn new(items: BTreeMap<u64, Arc<T>>, pages: usize) -> Self {
        let mut index: Vec<_> = items.values().flat_map(|item| keys(&**item).map(|key| (key, item.clone()))).collect();
        index.sort_by(|a, b| a.0.cmp(&b.0));
        index.shrink_to_fit();
        Self { index, pages }
    }

    pub fn get(&self, key: &Key) -> Vec<Arc<T>> {
        let from_first = self.index.iter().skip(self.index.partition_point(|(other, _)| other < key));
        from_first.take_while(|(other, _)| other == key).map(|(_, item)| item.clone()).collect()
    }

    pub fn items(&self) -> impl Iterator<Item = &Arc<T>> {
        self.index.iter().take_while(|(key, _)| matches!(key, Key::Id(_))).map(|(_, item)| item)
    }
}

pub struct Collection<T> {
    listing: Cache<Listing<T>>,
    /// Of the last listing.
    pages: AtomicUsize,
    /// One clone for each direct question in flight.
    questions: Arc<()>,
}

impl<T> Default for Collection<T> {
    fn default() -> Self {
        Self { listing: Cache::default(), pages: AtomicUsize::new(0), questions: Arc::default() }
    }
}

impl<T: Resource> Collection<T> {
    pub async fn all(&self, client: &Client, call: &Call) -> Result<Arc<Listing<T>>, CloudError> {
        // Boxed, or every caller's future would carry the whole request.
        let listing = self.listing.get(call, async { Box::pin(list(client, call, None)).await }).await?;
        self.pages.store(listing.pages, Ordering::Relaxed);
        Ok(listing)
    }

    pub async fn find(&self, client: &Client, call: &Call, key: &Key, miss: Miss) -> Result<Vec<Arc<T>>, CloudError> {
        // A few urgent questions are cheaper than many pages. A crowd, and every resync, shares the listing.
        let few = Arc::strong_count(&self.questions) < self.pages.load(Ordering::Relaxed);
        if !(few && call.priority == Priority::Work && self.listing.peek(call).is_none()) {
            let listing = self.all(client, call).await?;
            let found = listing.get(key);
            if !found.is_empty() || (miss == Miss::Accept && listing.pages == 1) {
                return Ok(found);
            }
        }
        let _in_flight = self.questions.clone();
        Box::pin(client.ask(call, key)).await
    }
}

impl Client {
    /// Asks about one key, past every cache.
    pub async fn ask<T: Resource>(&self, call: &Call, key: &Key) -> Result<Vec<Arc<T>>, CloudError> {
        let filter = match key {
            Key::Name(name) => ("name", name.clone()),
            Key::Service(uid) => ("label_selector", format!("{SERVICE_LABEL}={uid}")),
            Key::Id(id) => {
                return match self.get(call, &[T::PLURAL, &id.to_string()], &[]).await {
                    Ok(response) => {
                        let singular = T::PLURAL.trim_end_matches('s');
                        Ok(vec![field(&response, &response.json()?, singular)?])
                    }
                    // A proxy's 404 has no code, and says nothing about the resource.
                    Err(error) if error.code == "not_found" => Ok(Vec::new()),
                    Err(error) => Err(error),
                };
            }
        };
        Ok(list(self, call, Some(filter)).await?.get(key))
    }
}

async fn list<T: Resource>(
    client: &Client,
    call: &Call,
    filter: Option<(&str, String)>,
) -> Result<Listing<T>, CloudError> {
    #[derive(Deserialize)]
    struct Meta {
        pagination: Pagination,
    }
    #[derive(Deserialize)]
    struct Pagination {
        next_page: Option<u64>,
    }
    let mut items = BTreeMap::new();
    for page in 1..=MAX_PAGES {
        let mut query = vec![("page", page.to_string()), ("per_page", PAGE_SIZE.to_string())];
        query.extend(T::SORTABLE.then(|| ("sort", "id:asc".to_owned())).into_iter().chain(filter.clone()));
        let response = client.get(call, &[T::PLURAL], &query).await?;
        let body = response.json()?;
        items.extend(field::<Vec<Arc<T>>>(&response, &body, T::PLURAL)?.into_iter().map(|item| (item.id(), item)));
        if field::<Meta>(&response, &body, "meta")?.pagination.next_page.is_none() {
            return Ok(Listing::new(items, page));
        }
    }
    let message = format!("the project has more than {} {}, which is the limit", MAX_PAGES * PAGE_SIZE, T::PLURAL);
    Err(CloudError::new(ErrorClass::Refused, message))
}

fn field<T: DeserializeOwned>(
    response: &Response,
    body: &BTreeMap<String, Box<RawValue>>,
    name: &str,
) -> Result<T, CloudError> {
    serde_json::from_str(body.get(name).map_or("null", |raw| raw.get())).map_err(|error| {
        let message = format!("{} answered with a field {name} that cannot be read: {error}", response.request);
        CloudError::new(ErrorClass::Unavailable, message)
    })
}
