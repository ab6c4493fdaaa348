"""Scores: mAP, COCO's AP, top-k accuracy and significance tests."""
