// Follows `const sources = {...}`: modules by name, each after those that it imports. See workbench/draw/assets.py.
/** @type {Record<string, string>} */
const urls = {};
// @ts-expect-error: `sources` is defined in front of this file.
for (const [name, source] of Object.entries(/** @type {Record<string, string>} */ (sources))) {
  const linked = source.replace(/from "\.\/([\w.-]+)"/g, (_, imported) => `from "${urls[imported]}"`);
  urls[name] = URL.createObjectURL(new Blob([linked], { type: "text/javascript" }));
}
const entry = await import(String(Object.values(urls).at(-1)));
Object.values(urls).forEach(URL.revokeObjectURL);
export default entry.default;
