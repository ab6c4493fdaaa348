import numpy as np
import pytest

from darknet_cli.inference.boxes import iou
from darknet_cli.inference.detections import Detections
from darknet_cli.tracking.counting import Line, Position, Zone
from darknet_cli.tracking.matching import overlapping_pairs, paired_iou
from darknet_cli.tracking.tracker import Appearance, Tracker, TrackOptions

SIDE = 0.04


def found(*objects, embeddings=None):
    """From (x, y), (x, y, score) or (x, y, score, class)."""
    x, y, scores, classes = np.float32([(*each, *(0.9, 0)[len(each) - 2 :]) for each in objects]).reshape(-1, 4).T
    boxes = np.column_stack([x, y, np.full((len(x), 2), SIDE, np.float32)])
    return Detections(boxes, classes.astype(np.int32), scores, np.arange(len(x), dtype=np.int32), embeddings)


def follow(frames, rate=30, **options):
    tracker = Tracker(TrackOptions(**options))
    return [tracker.update(detections, number / rate) for number, detections in enumerate(frames)]


def ids(frames, **options):
    return [tracks.seen.track_ids.tolist() for tracks in follow(frames, **options)]


def test_a_moving_object_keeps_its_id_through_missed_frames():
    results = follow([found() if 20 <= n < 40 else found((0.1 + n * SIDE / 4, 0.5)) for n in range(45)])
    assert [each.seen.track_ids.tolist() for each in results] == [[1]] * 20 + [[]] * 20 + [[1]] * 5
    assert results[39].unseen.boxes[0] == pytest.approx([0.1 + 39 * SIDE / 4, 0.5, SIDE, SIDE], abs=SIDE / 8)


def test_a_track_ends_after_its_time():
    results = follow([found((0.5, 0.5))] + [found()] * 8 + [found((0.5, 0.5))] * 2, rate=10, lost_sec=0.45)
    assert [each.ended for each in results] == [[]] * 5 + [[1]] + [[]] * 5
    assert results[-1].seen.track_ids.tolist() == [2]


@pytest.mark.parametrize("rate", [1, 10, 30, 60])
def test_an_object_that_moves_by_its_own_width_is_followed(rate):
    assert ids([found((0.05 + n * SIDE, 0.5)) for n in range(20)], rate=rate) == [[1]] * 20


def test_objects_that_pass_each_other_keep_their_ids():
    last = follow([found((0.3 + n / 100, 0.5), (0.7 - n / 100, 0.505)) for n in range(40)])[-1].seen
    assert last.track_ids.tolist() == [1, 2]
    assert last.boxes[:, 0] == pytest.approx([0.69, 0.31], abs=0.002)


def test_weak_detections_continue_tracks_and_single_ones_start_none():
    frames = [found((0.5, 0.5)), found((0.5, 0.5, 0.15), (0.2, 0.2, 0.15), (0.8, 0.8)), found((0.2, 0.2, 0.15))]
    assert ids(frames) == [[1], [1], []]


def test_a_track_has_its_most_frequent_class():
    results = follow([found((0.5, 0.5, 0.9, class_id)) for class_id in (0, 0, 1, 0, 1, 1, 1, 1)])
    assert [each.seen.classes.item() for each in results] == [0, 0, 0, 0, 0, 0, 1, 1]
    assert {each.seen.track_ids.item() for each in results} == {1}


def test_embeddings_follow_objects_that_swap_places():
    places, looks = [(0.2, 0.5), (0.8, 0.5)], np.eye(2, dtype=np.float32)
    frames = [found(*places, embeddings=looks), found(*places, embeddings=looks[::-1])]
    assert follow(frames)[-1].seen.boxes[:, 0] == pytest.approx([0.2, 0.8])
    assert follow(frames, appearance=Appearance(0.8, 0.01, 5))[-1].seen.boxes[:, 0] == pytest.approx([0.8, 0.2])


@pytest.mark.parametrize("count", [0, 20, 400])
def test_the_grid_finds_the_pairs_that_trying_all_finds(count):
    random = np.random.default_rng(count)
    first, second = (
        np.hstack([random.uniform(-0.1, 1.1, (count, 2)), random.uniform(0.1, 0.6, (count, 2)) ** 3]) for _ in range(2)
    )
    rows, columns = overlapping_pairs(first, second)
    assert np.array_equal(np.nonzero(iou(first, second)), (rows, columns))
    assert paired_iou(first[rows], second[columns]) == pytest.approx(iou(first, second)[rows, columns], abs=1e-6)


def events(region, *points):
    steps = [([Position(1, 0, point, 2)], []) for point in points] + [([], [1])]
    return [(event.kind, event.seconds) for time, step in enumerate(steps) for event in region.update(*step, time)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_line_counts_each_way_but_not_jitter_or_going_round(order):
    level, steep = [(0, 50), (100, 50)][::order], [(50, 0), (50, 100)][::order]
    assert events(Line("", level), (9, 40), (9, 51), (9, 49), (9, 60), (9, 40)) == [("down", None), ("up", None)]
    assert events(Line("", steep), (40, 9), (60, 9)) == [("right", None)]
    assert events(Line("", level), (9, 49), (9, 51), (9, 49), (110, 40), (110, 60), (9, 60)) == []


def test_a_lost_track_soon_stops_counting_as_inside():
    zone = Zone("", [(0, 0), (100, 0), (100, 100)])
    for time, track_id, inside in (0, 1, 1), (0.1, 2, 2), (0.5, 2, 1):
        zone.update([Position(track_id, 0, (80, 20), 2)], [], time)
        assert zone.status() == {"inside": inside}


def test_a_zone_times_each_visit():
    zone = Zone("", [(0, 0), (100, 0), (100, 100), (0, 100)])
    visits = events(zone, (110, 9), (99, 9), (90, 9), (101, 9), (90, 9), (110, 9), (50, 9), (50, 9))
    assert visits == [("enter", None), ("exit", 3), ("enter", None), ("exit", 1)]
    assert zone.summary(0) == "2 entered, 0 still inside; stayed 2.0 s on average, 3.0 s at most"
