// What all the scripts of the page share. They run as one, in the order that review.html gives.
const element = (id) => document.getElementById(id);
const data = JSON.parse(element("data").textContent);
const cards = data.cards;

const oneLine = (text) => (text ?? "").normalize("NFC").replace(/[\s\x00-\x1f\x85]+/g, " ").trim();
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const sentences = (...parts) => parts.filter(Boolean).join(" ");
