// One pocket's facts and lessons. Both live in the server, so every tab shows the same, and a reload loses nothing.
import { call, callJson } from "./api.js";
import { isActive } from "./lessons.js";

const maxFileBytes = 32e6;

export class Pocket {
  facts = null; // until they have been listed
  factsById = new Map();
  lessons = [];
  isLoaded; // whether its model is
  #revision;
  #refreshed = Promise.resolve();

  /** `name` is MODEL or MODEL@POCKET. `listener` has onLessons(), onFacts() and onProblem(error). */
  constructor(name, listener) {
    this.name = name;
    this.listener = listener;
  }

  get isBusy() {
    return this.lessons.some(isActive);
  }

  async #call(method, route, { query, body } = {}) {
    return callJson(method, `v1/slide/${route}`, { query: { model: this.name, ...query }, body });
  }

  /** The facts are listed if this server has changed them, or with `anyway`, since other programs can too. */
  refresh(anyway = false) {
    const refreshed = this.#refreshed.then(() => this.#refresh(anyway));
    this.#refreshed = refreshed.catch(() => {});
    return refreshed;
  }

  async #refresh(anyway) {
    const { lessons, revision, loaded } = await this.#call("GET", "lessons");
    for (const [at, lesson] of lessons.entries()) {
      const old = this.lessons.find(({ id, state }) => id === lesson.id && state === lesson.state);
      if (lesson.state !== "read" && lesson.state !== "done") continue;
      lessons[at] = old ?? (await this.#call("GET", `lessons/${lesson.id}`));
    }
    const isStale = loaded && (anyway || revision !== this.#revision);
    const [wasBusy, wasLoaded] = [this.isBusy, this.isLoaded];
    const listed = isStale && (await this.#listFacts(revision));
    Object.assign(this, { lessons, isLoaded: loaded });
    if (listed || wasBusy !== this.isBusy || wasLoaded !== loaded) this.listener.onFacts(this);
    this.listener.onLessons(this);
  }

  // Returns whether they have changed.
  async #listFacts(revision) {
    const { facts } = await this.#call("GET", "graph");
    this.#revision = revision;
    if (JSON.stringify(facts) === JSON.stringify(this.facts)) return false;
    this.facts = facts;
    this.factsById = new Map(facts.map((fact) => [fact.id, fact]));
    return true;
  }

  // Resolves to whether it worked.
  async #change(work) {
    const failure = await work().then(
      () => null,
      (error) => error,
    );
    if (failure) this.listener.onProblem(failure);
    await this.refresh().catch(() => {});
    return !failure;
  }

  loadModel() {
    return this.#change(() => this.#call("GET", "graph"));
  }

  read(file) {
    return this.#change(async () => {
      if (file.size > maxFileBytes)
        throw new Error(`${file.name} is larger than ${maxFileBytes / 1e6} MB; split it up.`);
      const bytes = await file.arrayBuffer().catch(() => {
        throw new Error(`${file.name} cannot be read. For a folder, drop the files in it.`);
      });
      await this.#call("POST", "lessons", { query: { source: file.name }, body: new Blob([bytes]) });
    });
  }

  teach(text) {
    return this.#change(async () => {
      const { id } = await this.#call("POST", "lessons", { body: new Blob([text]) });
      await this.#call("POST", `lessons/${id}/start`, { body: {} });
    });
  }

  start({ id }, leftOut) {
    return this.#change(() => this.#call("POST", `lessons/${id}/start`, { body: { leave_out: leftOut } }));
  }

  /** Cancels it if it is active, and otherwise dismisses it. */
  end(lesson) {
    const [method, route] = isActive(lesson) ? ["POST", "/cancel"] : ["DELETE", ""];
    return this.#change(() => this.#call(method, `lessons/${lesson.id}${route}`));
  }

  carry() {
    return this.#change(() => this.#call("POST", "carry"));
  }

  pin({ id, pinned }) {
    return this.#change(() => this.#call("POST", `facts/${encodeURIComponent(id)}/pin`, { body: { pinned: !pinned } }));
  }

  // Forgetting goes on without its stream, which would take one of the browser's few connections.
  forget(facts) {
    const options = { query: { model: this.name }, body: { ids: facts.map(({ id }) => id) } };
    return this.#change(async () => (await call("DELETE", "v1/slide/facts", options)).body.cancel());
  }
}
