"""The main journeys in a stock Firefox. Playwright needs a build of its own, so Selenium drives this one."""

import pytest
from selenium.common import WebDriverException
from selenium.webdriver import Firefox, FirefoxOptions, FirefoxService, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from tests.serve.playground.markdown import SAMPLES, differences
from tests.serve.playground.rig import REFUND
from tests.support.platforms import KEY
from tests.support.tools import firefox, geckodriver

# With no name server and no proxy, whatever else would call home cannot.
QUIET = {
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "toolkit.telemetry.unified": False,
    "dom.push.connection.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
}
NO_POINTER = {"ui.primaryPointerCapabilities": 0, "ui.allPointerCapabilities": 0}


class Window(Firefox):
    def __init__(self, preferences):
        options = FirefoxOptions()
        options.binary_location = str(firefox())
        options.add_argument("--headless")
        for name, value in (QUIET | preferences).items():
            options.set_preference(name, value)
        super().__init__(options, FirefoxService(str(geckodriver())))
        self.set_window_size(1200, 800)

    def shows(self, selector, text=""):
        """Waits for a visible element that has this text, and returns it."""

        def found(_):
            elements = self.find_elements(By.CSS_SELECTOR, selector)
            return next((each for each in elements if each.is_displayed() and text in each.text), None)

        # An element or the whole page may be replaced in the middle of a look.
        return WebDriverWait(self, 60, 0.05, [WebDriverException]).until(found, f"No {selector}: {text}")

    def send(self, text):
        self.shows("#send")
        self.shows("#message").send_keys(text, Keys.ENTER)

    def evaluate(self, function, argument=None):
        return self.execute_script(f"return ({function})(arguments[0])", argument)


@pytest.fixture
def window():
    with Window(NO_POINTER) as opened:
        yield opened


def test_with_no_pointer_it_chats_approves_keeps_a_draft_and_stays_signed_out(window, server, user, model):
    window.get(server.url)
    assert window.evaluate("() => matchMedia('(pointer: none)').matches")
    window.shows("#token").send_keys(KEY, Keys.TAB, user, Keys.ENTER)
    window.shows("#message").send_keys("/tokens 3", Keys.SHIFT, Keys.ENTER)
    window.send("/gate g")
    assert window.shows(".answer .markdown", "t0").text.strip() == "t0"
    model.gate("g").release()
    window.shows(".answer", "t0 t1 t2")

    window.send(REFUND)
    window.shows("button:enabled", "Approve").click()
    window.shows(".answer", "refunded A1")
    assert differences(window, SAMPLES) == []

    window.shows("#message").send_keys("my secret")
    window.refresh()
    window.shows(".card .state", "Approved by you")
    assert window.shows("#message").get_property("value") == "my secret"

    window.get(f"{server.url}/?again")
    window.shows("#sign-out").click()
    window.shows("#sign-in")
    window.back()
    window.shows("#sign-in")
    assert "secret" not in window.evaluate("() => JSON.stringify(sessionStorage)") + window.page_source
    assert window.find_element(By.ID, "message").get_property("value") == ""
