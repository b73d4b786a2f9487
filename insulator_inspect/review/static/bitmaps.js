// Decoded source images. Decoding 20 MP takes longer than a reviewer should wait, so the next ones are decoded ahead.
import { fetchResponse } from "./api.js";

const MAX_CACHED_PIXELS = 120e6; // 480 MB
const MAX_CACHED_IMAGES = 6;
const PREFETCH_COUNT = 3;
const PREFETCH_DELAY_MS = 40; // so that a prefetch does not compete with drawing the current image

export const fetchBitmap = async (url, signal) => createImageBitmap(await (await fetchResponse(url, { signal })).blob());

export class BitmapCache {
  #entries = new Map(); // by image key, the least recently used first
  #currentKey;
  #generation = 0;

  #getEntry(imageKey) {
    let entry = this.#entries.get(imageKey);
    if (!entry) {
      entry = { controller: new AbortController() };
      entry.promise = fetchBitmap(`api/images/${imageKey}/source`, entry.controller.signal).then(bitmap => entry.bitmap = bitmap);
      entry.promise.catch(() => this.#entries.get(imageKey) === entry && this.#entries.delete(imageKey));
    }
    this.#entries.delete(imageKey);
    this.#entries.set(imageKey, entry);
    return entry;
  }

  #evictEntries(capacity) {
    for (const [imageKey, entry] of this.#entries) {
      if (this.#entries.size <= capacity) break;
      if (imageKey === this.#currentKey) continue;
      entry.controller.abort();
      entry.promise.then(bitmap => bitmap.close(), () => {});
      this.#entries.delete(imageKey);
    }
  }

  /** Return `{ promise, bitmap }` for `image`, with `bitmap` set if it is ready, and then prefetch `nextKeys` in order. */
  loadImage(image, nextKeys) {
    const capacity = Math.min(Math.max(Math.floor(MAX_CACHED_PIXELS / (image.width * image.height)), 1), MAX_CACHED_IMAGES);
    const prefetchKeys = [...new Set([image.key, ...nextKeys])].slice(1, Math.min(PREFETCH_COUNT + 1, capacity));
    const entry = this.#getEntry(image.key), generation = ++this.#generation;
    this.#currentKey = image.key;
    for (const key of prefetchKeys.filter(key => this.#entries.has(key))) this.#getEntry(key);
    this.#evictEntries(capacity);
    (async () => {
      await Promise.allSettled([entry.promise]);
      await new Promise(resolve => setTimeout(resolve, PREFETCH_DELAY_MS));
      for (const key of prefetchKeys) {
        if (generation !== this.#generation) return;
        const { promise } = this.#getEntry(key);
        this.#evictEntries(capacity);
        await Promise.allSettled([promise]);
      }
    })();
    return entry;
  }
}
