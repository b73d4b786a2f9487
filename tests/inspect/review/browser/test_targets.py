"""An input applies to what the reviewer is looking at, and to nothing else."""

import pytest
from selenium.webdriver import Keys

DEFECT_CENTER = (430, 370)
NOTHING_SAVED = "Each decision is saved as you make it."


def test_priority_and_comment_just_after_confirm_go_to_that_defect(page, server):
    page.press_keys(f"cptcracked{Keys.ENTER}")
    box = server.reviewer.get_box("a.jpg")
    assert (box["state"], box["priority"], box["comment"]) == ("confirmed", "high", "cracked")
    assert page.get_text("#status") == f"Saved: comment on broken 1 in a.jpg ({box['defect_id']})"
    page.press_keys(" ")
    assert "b.jpg" in page.get_text("#caption") and page.get_text("#comment") == ""


def test_double_tap_dismisses_one_detection(page, server):
    page.click_command("dismissBox")
    page.click_command("dismissBox", after_ms=300)
    page.press_keys("x", after_ms=0)
    assert server.get_states("a.jpg") + server.get_states("b.jpg") == ["dismissed", "unreviewed"]
    assert "ignored" in page.get_text("#notice")
    page.press_keys("x", after_ms=200)
    assert server.get_states("b.jpg") == ["dismissed"]


def test_key_that_is_pressed_during_a_save_does_not_reach_the_next_detection(page, server):
    press_twice = "for (const key of 'xc') viewer.dispatchEvent(new KeyboardEvent('keydown', { key, bubbles: true }))"
    page.perform(lambda: page.driver.execute_script(press_twice))
    assert server.get_states("a.jpg") + server.get_states("b.jpg") == ["dismissed", "unreviewed"]


def test_double_tap_checks_one_image_and_a_reload_continues_after_it(page, server):
    server.reviewer.dismiss_box("a.jpg")
    server.reviewer.dismiss_box("b.jpg")
    page.wait_for_text("#status", "Changed in another tab")
    page.click("#tabs [value=images]")
    page.click_command("markImage")
    page.click_command("markImage", after_ms=300)
    assert server.reviewer.list_queue(view="images", image_state="fully_checked") == ["a.jpg"]
    page.reload()
    assert page.get_text("#tabs [value=images]") == "Images 1 of 4"
    page.press_keys("f", Keys.LEFT, "f")
    assert server.reviewer.list_queue(view="images", image_state="fully_checked") == ["a.jpg", "b.jpg"]


def test_stray_click_never_makes_an_insulator_a_defect(page, server):
    page.drag_pointer((520, 380))
    page.press_keys("1")
    page.drag_pointer((520, 296))  # on the insulator's frame
    assert page.get_text("#box-name") == "insulator 1"
    page.press_keys("2", "2", " ")
    assert [box["label"] for box in server.reviewer.get_image("a.jpg")["boxes"]] == ["insulator", "flashover"]
    page.press_keys("2")
    page.click("#insulator-question [value=yes]")
    assert [box["label"] for box in server.reviewer.get_image("a.jpg")["boxes"]] == ["broken", "flashover"]


def test_drag_pans_unless_the_box_is_being_adjusted(page, server):
    scale, left, _ = page.get_transform()
    page.drag_pointer(DEFECT_CENTER, (530, 370))
    assert page.get_transform()[1] == pytest.approx(left + 100 * scale, abs=2)
    assert page.get_text("#status") == NOTHING_SAVED
    page.press_keys("a")
    page.drag_pointer(DEFECT_CENTER, (450, 380))
    page.press_keys(Keys.RIGHT)
    page.drag_pointer((430, 466), (450, 476))
    assert server.reviewer.get_box("a.jpg")["xyxy"] == pytest.approx([420, 350, 480, 410], abs=2)
    assert server.reviewer.session.revision == 1


def test_box_that_is_out_of_view_is_shown_before_it_is_decided(page, server):
    page.drag_pointer((700, 370), (200, 370))
    page.press_keys("x")
    assert "out of view" in page.get_text("#notice") and server.get_states("a.jpg") == ["unreviewed"]
    page.press_keys("x")
    assert server.get_states("a.jpg") == ["dismissed"]


def test_shortcut_does_not_change_a_list_that_was_just_closed(page):
    page.click("#filter-menu summary")
    page.click("[name=state]")
    page.press_keys(Keys.ESCAPE)
    page.driver.execute_script("document.querySelector('[name=state]').focus()")
    page.press_keys("d", Keys.RIGHT, "d")
    assert page.find_element("[name=state]").get_property("value") == "unreviewed"
    assert page.get_text("#position") == "2 of 4" and "Drag to draw" in page.get_text("#tool-hint")


def test_space_goes_on_and_does_not_press_the_button_that_was_clicked(page, server):
    page.click("#priorities [value=low]")
    page.click_command("undoOperation")
    page.press_keys(" ")
    assert page.get_text("#position") == "2 of 4" and page.get_text("#notice") == ""


@pytest.mark.parametrize(("key", "code"), [("с", "KeyC"), ("c", "KeyI")], ids=["Cyrillic", "Dvorak"])
def test_shortcut_works_on_another_layout(page, server, key, code):
    event = dict(type="keyDown", key=key, code=code, text=key)
    page.perform(lambda: page.driver.execute_cdp_cmd("Input.dispatchKeyEvent", event))
    assert server.get_states("a.jpg") == ["confirmed"]


def test_comment_without_a_defect_runs_no_shortcut(page):
    page.click("#tabs [value=images]")
    page.press_keys("trust")
    assert page.get_text("#status") == NOTHING_SAVED and "needs a selected defect" in page.get_text("#notice")


def test_class_that_is_chosen_after_drawing_goes_to_the_drawn_box(page, server):
    page.press_keys("d2")
    page.drag_pointer((600, 420), (540, 360))
    assert page.get_text("#box-name") == "broken 2"
    page.click("#classes [value=flashover]")
    _, detected, drawn = server.reviewer.get_image("a.jpg")["boxes"]
    assert (detected["label"], detected["state"], drawn["label"]) == ("broken", "unreviewed", "flashover")
    assert drawn["xyxy"] == pytest.approx([540, 360, 600, 420], abs=2)


def test_merge_applies_to_the_proposal_that_is_open(page, server):
    server.reviewer.post_operation("draw", "c.jpg", label="broken", xyxy=[500, 350, 540, 390])
    page.wait_for_text("#matches", "confirmed unreviewed")
    page.click("#matches button:nth-child(2)")
    page.press_keys("m")
    assert [view["name"] for view in server.reviewer.get_box("b.jpg")["observations"]] in (
        ["a.jpg", "b.jpg"],
        ["b.jpg", "a.jpg"],
    )
    assert server.reviewer.get_box("c.jpg")["observation_count"] == 1


def test_merge_asks_for_the_class_if_they_differ(page, server):
    server.reviewer.confirm_box("b.jpg", label="flashover")
    page.wait_for_text("#tabs", "Detections 1 of 4")
    page.wait_for_text("#matches", "confirmed")
    page.press_keys("m", "m", "y")
    assert "classes differ" in page.get_text("#comparison") and server.get_states("a.jpg") == ["unreviewed"]
    page.press_keys("1")
    assert server.reviewer.get_box("b.jpg")["observation_count"] == 2 and page.get_text("#status").endswith("as broken")
