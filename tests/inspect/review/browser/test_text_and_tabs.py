"""No text is lost, and no tab overwrites or undoes the work of another."""

from reviewing import Reviewer
from selenium.webdriver import Keys


def test_comment_that_is_typed_while_the_server_is_down_is_saved_after_a_restart(page, server):
    server.stop()
    page.press_keys(f"tcracked{Keys.ENTER}")
    assert page.get_text("#show-unsaved") == "1 comment not saved" and "Not saved" in page.get_text("#comment-state")
    page.press_keys("c")
    assert page.get_text("#status").startswith("Not saved: confirmed broken 1 in a.jpg")
    url = server.start()
    page.wait_for_text("#status", "Saved: comment")
    page.press_keys("c")
    box = Reviewer().get_box("a.jpg")
    assert (box["state"], box["comment"]) == ("confirmed", "cracked")
    assert page.get_text("#show-unsaved") == "" and page.driver.current_url.startswith(url)


def test_unsaved_comment_survives_moving_on_and_a_reload(page, server):
    page.block_requests("operations")
    page.press_keys(f"tcracked{Keys.ENTER}", Keys.RIGHT)
    page.click_command("showUnsaved")
    assert "cracked" in page.get_text("#unsaved-list") and server.reviewer.get_box("a.jpg")["comment"] == ""
    page.reload()
    page.wait_for_text("#status", "Saved: comment on broken 1 in a.jpg")
    assert [server.reviewer.get_box(name)["comment"] for name in ("a.jpg", "b.jpg")] == ["cracked", ""]


def test_comments_of_two_tabs_are_both_kept(page, server):
    page.press_keys(f"tcracked{Keys.ENTER}", "t on disc")
    server.reviewer.change_box("edit", "a.jpg", comment="cracked, top string", revision=1)
    server.reviewer.dismiss_box("b.jpg")
    page.wait_for_text("#tabs", "1 of 4")
    page.press_keys(f" 3{Keys.ENTER}")
    assert server.reviewer.get_box("a.jpg")["comment"] == "cracked, top string\non disc 3"
    assert page.get_text("#comment") == "cracked, top string on disc 3" and "both texts" in page.get_text("#notice")


def test_text_is_kept_and_runs_no_shortcut_if_another_tab_removes_its_defect(page, server):
    page.press_keys("tcrack e")
    server.reviewer.confirm_box("a.jpg", label="insulator")
    page.wait_for_text("#show-unsaved", "1 comment not saved")
    page.press_keys("xtends", after_ms=500)
    assert server.reviewer.session.revision == 1
    page.click_command("showUnsaved")
    assert "crack e" in page.get_text("#unsaved-list")
    page.click("#unsaved-list button")
    assert page.get_text("#show-unsaved") == ""


def test_tab_that_has_not_seen_a_decision_cannot_overwrite_it(page, server):
    page.block_requests("progress")
    page.wait_for_text("#connection", "does not answer")
    server.reviewer.confirm_box("a.jpg")
    page.press_keys("x")
    assert "another tab" in page.get_text("#status") and page.get_text("#box-state") == "confirmed"
    assert server.get_states("a.jpg") == ["confirmed"]


def test_form_keeps_its_text_and_does_not_overwrite_another_tab(page, server):
    page.click("#placement-section summary")
    page.wait_until(lambda: page.get_text("#placement-lines"))
    page.click("[name=phase]")
    page.press_keys("B")
    page.click_command("showFollowing")
    server.reviewer.change_box("place", "a.jpg", corrections=dict(circuit="2"))
    page.click_command("showPrevious")
    page.wait_for_text("[name=circuit]", "2")
    page.click("#placement-form button")
    assert "another tab" in page.get_text("#status") and page.get_text("[name=phase]") == "B"
    page.click("#placement-form button")
    url = f"images/{server.reviewer.keys['a.jpg']}/boxes/{server.reviewer.get_box('a.jpg')['id']}/placement"
    assert server.reviewer.get_json(url)["corrections"] == dict(circuit="2", phase="B")


def test_duplicated_window_shows_the_changes_of_the_other_and_cannot_undo_them(page, server):
    page.press_keys("c")
    original = page.driver.current_window_handle
    page.driver.execute_script("open(location.href, '', 'popup,width=1200,height=700')")  # copies sessionStorage too
    page.driver.switch_to.window(next(window for window in page.driver.window_handles if window != original))
    page.wait_for_text("#position", "1 of 3")
    page.press_keys("u")
    assert "nothing to undo" in page.get_text("#notice") and server.get_states("a.jpg") == ["confirmed"]
    page.click("#tabs [value=register]")
    page.press_keys("p")
    page.driver.switch_to.window(original)
    page.wait_for_text("#priorities [aria-pressed=true]", "high")
    assert page.get_text("#status").startswith("Changed in another tab: broken 1 in a.jpg")


def test_undo_after_a_reload_returns_the_detection_to_the_queue(page, server):
    page.press_keys("x")
    page.reload()
    assert page.get_text("#position") == "1 of 3"
    page.press_keys("u")
    assert page.get_text("#position") == "1 of 4" and page.get_text("#status").startswith(
        "Undone: dismissed broken 1 in a.jpg"
    )
    page.wait_for_text("#tabs", "Detections 0 of 4")
