// The search takes a leading dash to mean "without", so `--check` would find nothing.
document.querySelector("[data-md-component=search-query]").addEventListener("input", ({ target }) => {
  const query = target.value.replace(/(^|\s)--(?=\w)/g, "$1");
  if (query !== target.value) target.value = query;
});
