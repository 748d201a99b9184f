"""A person at the playground."""

from playwright.sync_api import expect

from tests.support.platforms import KEY


class Tab:
    def __init__(self, page, url, user):
        self.page, self.url, self.user = page, url, user
        self.message = page.get_by_role("textbox", name="Message", exact=True)
        self.turns = page.get_by_role("article")
        self.answers = page.locator(".answer .markdown")
        self.states = page.locator(".card .state")
        self.threads = page.get_by_role("list", name="Threads").get_by_role("link")

    def open(self, place="", url=None):
        self.page.goto((url or f"{self.url}/") + place)
        self.sign_in()
        return self

    def sign_in(self, token=KEY):
        self.page.get_by_label("Key or token").fill(token)
        self.page.get_by_role("textbox", name="User").fill(self.user)
        self.page.keyboard.press("Enter")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def send(self, text):
        expect(self.button("Send")).to_be_visible()
        self.message.fill(text)
        self.message.press("Enter")

    def ask(self, text):
        """Send a message, and return its turn once that has ended."""
        before = self.turns.count()
        self.send(text)
        turn = self.turns.nth(before)
        expect(turn).to_have_attribute("aria-busy", "false")
        return turn

    def attach(self, name, media_type, data):
        with self.page.expect_file_chooser() as chooser:
            self.button("Attach a file").click()
        chooser.value.set_files({"name": name, "mimeType": media_type, "buffer": data})
