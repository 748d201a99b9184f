// A chosen file as a part of a message.

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/** The browser's own guess depends on what is installed: Windows calls a CSV file an Excel file, and `.ts` a video. */
const TEXT_TYPES = {
  csv: "text/csv",
  tsv: "text/tab-separated-values",
  md: "text/markdown",
  json: "application/json",
  ...Object.fromEntries("txt log yaml yml toml ini py js ts sql sh".split(" ").map((end) => [end, "text/plain"])),
};

/** About how many bytes the file of a part has. */
export const sizeOf = (part) =>
  part.text ? part.text.length : ((part.image_url ?? part.file_data ?? "").length * 3) / 4;

/** Throws an error that names the file if it cannot be sent. */
export async function readAttachment(file) {
  const { name } = file;
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error(`${name} could not be read.`);
  });
  if (!bytes.byteLength) throw new Error(`${name} is empty.`);
  const ending = name.toLowerCase().split(".").pop();
  const type = Object.hasOwn(TEXT_TYPES, ending) ? TEXT_TYPES[ending] : file.type;
  if (/^text\/|^application\/json$/.test(type) && !isUtf8(bytes)) {
    throw new Error(`${name} is not UTF-8 text. Save it as UTF-8, and attach it again.`);
  }
  const url = await dataUrl(new Blob([bytes], { type }));
  if (PICTURES.includes(type)) return { type: "input_image", image_url: url, filename: name };
  return { type: "input_file", file_data: url, filename: name };
}

function isUtf8(bytes) {
  try {
    new TextDecoder("utf-8", { fatal: true }).decode(bytes);
    return true;
  } catch {
    return false;
  }
}

function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsDataURL(blob);
  });
}
